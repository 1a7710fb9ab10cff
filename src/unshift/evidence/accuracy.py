"""The accuracy of any model's answers, with a range: the one estimate of `check` and `adapt`.

Labelled images count as what they are. For the others, the belief gives the chance that the answer is right, and a
Bayesian logistic regression on the labels corrects that. The labels need not be a random sample, as the regression sees
what they are chosen by: the belief's confidence and agreement, the answer's class, and near-duplicates.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor

from unshift.evidence.belief import Belief
from unshift.evidence.rules import RULES, Rules

UNJUDGED = -1  # in place of an answer that the model was trained to give

_DRAWS = 1000
_FEWEST_JUDGED = 8


class Accuracy(NamedTuple):
    """An expected accuracy and its range, as shares from 0 to 1."""

    estimate: float
    low: float
    high: float


class Folder(NamedTuple):
    """How many images there are in all, of which the evidence holds a sample."""

    labelled: int
    unlabelled: int


def estimate_accuracy(
    belief: Belief, answers: Tensor, folder: Folder | None = None, rules: Rules = RULES
) -> Accuracy | None:
    """On that `folder`, or else on further images like these. None if there are no grounds."""
    if (draws := accuracy_draws(belief, answers, folder, rules)) is None:
        return None
    low, high = np.quantile(draws, [(1 - rules.coverage) / 2, (1 + rules.coverage) / 2]).tolist()
    estimate = float(np.median(draws))
    return Accuracy(
        estimate, *((low, high) if low == high else (math.floor(100 * low) / 100, math.ceil(100 * high) / 100))
    )


def accuracy_draws(
    belief: Belief, answers: Tensor, folder: Folder | None = None, rules: Rules = RULES
) -> np.ndarray | None:
    """Draws from the posterior of that accuracy."""
    fresh, labelled = ~belief.evidence.learnt.numpy(), belief.labelled.numpy()
    judged = fresh & (answers != UNJUDGED).numpy()
    if belief.unaided is None or judged.sum() < _FEWEST_JUDGED:
        return None
    # Where the model has learnt a label, the belief's guess from the other labels shows what it would have said.
    answers = torch.where(answers == UNJUDGED, belief.guesses.argmax(1), answers)
    right, rng = (answers == belief.pseudo_labels).numpy(), np.random.default_rng(0)
    offset, design = _prior(belief, belief.unaided, answers, rules)
    weights = _posterior(offset[labelled & fresh], design[labelled & fresh], right[labelled & fresh], rng)
    predicted = rng.random((_DRAWS, judged.sum())) < expit(offset[judged] + weights @ design[judged].T)

    known = labelled[judged]
    outcomes, total = np.where(known, right[judged], predicted), np.zeros(_DRAWS)
    counts = np.array(folder or (known.sum(), (~known).sum())) * [known.any(), not known.all()]
    if folder is None:
        return _resampled(outcomes, rng)
    for rows, count in zip((known, ~known), counts, strict=True):
        if count:
            total += count * (outcomes[:, rows].mean(1) if count <= rows.sum() else _resampled(outcomes[:, rows], rng))
    return total / counts.sum()


def _resampled(outcomes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The share among images that were not seen, under Jeffreys' prior."""
    right = outcomes.sum(1)
    return rng.beta(right + 0.5, outcomes.shape[1] - right + 0.5)


def _prior(belief: Belief, unaided: Tensor, answers: Tensor, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """The log-odds that each answer is right, and columns whose weights have a standard normal prior."""
    offset = logit(unaided.gather(1, answers[:, None])[:, 0].double().numpy().clip(0.02, 0.98))
    agrees, groups = (answers == unaided.argmax(1)).numpy(), belief.evidence.groups.numpy()
    remote, classes = 1 - belief.reach.numpy(), answers.numpy()[:, None] == answers.unique().numpy()
    repeated = groups[:, None] == np.flatnonzero(np.bincount(groups) > 1)
    return offset, rules.miscalibration * np.column_stack(
        [agrees, ~agrees, offset / 4, 2 * remote, 0.7 * classes, 2 * repeated]
    )


def _posterior(offset: np.ndarray, design: np.ndarray, right: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws of the weights, by Laplace's approximation."""
    weights = np.zeros(design.shape[1])
    for _ in range(25):
        chance = expit(offset + design @ weights)
        precision = (design.T * (chance * (1 - chance))) @ design + np.eye(len(weights))
        step = np.linalg.solve(precision, design.T @ (right - chance) - weights)
        weights += step / np.abs(design @ step).max(initial=1)  # a full Newton step may overshoot
        if np.abs(step).max() < 1e-3:
            break
    return weights + np.linalg.solve(np.linalg.cholesky(precision).T, rng.standard_normal((len(weights), _DRAWS))).T
