"""The model's accuracy on a folder: from its agreement with the teacher, and from any true labels."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from scipy.special import expit, logit
from torch import Tensor

from unshift.drift.opinion import Opinion
from unshift.drift.reading import Reading
from unshift.models.task import Task
from unshift.teacher import Accuracy
from unshift.teacher.neighbours import directions, nearest

_DRAWS = 2000
_TAIL = 0.025
_UNSEEN_CHOICE = 0.02  # room for labels that were chosen by something that the regression cannot see
_MOST_DOUBT = 0.6


def from_teacher(reading: Reading, task: Task, opinion: Opinion, groups: Tensor, drifted: bool | None) -> Accuracy:
    """How often the model agrees with the teacher's labels. The range widens with doubt about those."""
    labelling, answers = opinion.labelling, task.decide(reading.logits)
    agreed = (answers == labelling.labels).float().mean().item()
    count = min(_effective_count(groups), _effective_count(labelling.groups))
    noise = 2 * math.sqrt((agreed * count + 2) * ((1 - agreed) * count + 2) / (count + 4) ** 3)
    low, high = agreed * (1 - 1.5 * labelling.doubt), agreed + labelling.doubt * min(1, 2 - 2 * agreed)
    if opinion.unaided is not None:
        # The labels lean on the model's answers, which flatters a model that is worse than the teacher.
        lean = max(0, agreed - (answers == opinion.unaided).float().mean().item())
        lean *= labelling.model_coherence < labelling.coherence
        estimate, low = agreed - lean / 2, low - lean
    elif drifted is False:
        estimate = (agreed + task.confidence(reading.logits).mean().item()) / 2
    else:  # the labels are the model's own answers, smoothed: they cannot show a whole class that it gets wrong
        estimate, low, high = agreed * (1 + max(0, labelling.model_coherence)) / 2, 0, high + labelling.doubt
    return Accuracy(estimate, max(0.0, min(low, estimate) - noise), min(1.0, max(high, estimate) + noise))


def with_labels(
    reading: Reading,
    task: Task,
    known: Mapping[int, int],
    groups: Tensor,
    *,
    labelled: int,
    unlabelled: int,
    opinion: Opinion | None = None,
    before: Accuracy | None = None,
) -> Accuracy:
    """Labelled images count as what they are, and a Bayesian logistic regression predicts which others are right.

    The labels need not be a random sample. The regression sees what such images are chosen by: agreement with the
    teacher, confidence, the predicted class, how typical an image is, and its near-duplicates.

    Args:
        known: True classes, by row. The other rows are a random sample of the unlabelled images.
        labelled, unlabelled: How many of each the whole folder has.
        before: The estimate `from_teacher`, which is the prior.
    """
    rng, rows = np.random.default_rng(0), np.array(list(known))
    right = (task.decide(reading.logits)[rows] == torch.tensor(list(known.values()))).double().numpy()
    others = np.setdiff1d(np.arange(len(reading)), rows)
    exact = np.full(_DRAWS, right.mean())
    if len(rows) < labelled:
        exact = rng.beta(right.sum() + 0.5, len(rows) - right.sum() + 0.5, _DRAWS)

    predicted, margin = exact, 1.0
    if len(others):
        offset, design = _prior(reading, task, groups, opinion, before)
        weights = _posterior(offset[rows], design[rows], right, rng)
        outcomes = rng.random((_DRAWS, len(others))) < expit(offset[others] + weights @ design[others].T)
        # A Bayesian bootstrap, for the images that were not read.
        shares = rng.exponential(size=outcomes.shape) if len(others) < unlabelled else np.ones(outcomes.shape)
        predicted, margin = (outcomes * shares).sum(1) / shares.sum(1), _UNSEEN_CHOICE
    rest = unlabelled / (labelled + unlabelled)
    draws = (1 - rest) * exact + rest * predicted
    low, high = np.quantile(draws, [_TAIL, 1 - _TAIL]) + np.array([-1, 1]) * margin * rest
    estimate = float(draws.mean())
    if before is not None and before.low <= estimate <= before.high:
        low, high = max(low, before.low), min(high, before.high)
    return Accuracy(estimate, max(0.0, min(float(low), estimate)), min(1.0, max(float(high), estimate)))


def _effective_count(groups: Tensor) -> float:
    return 1 / (torch.bincount(groups) / len(groups)).square().sum().item()


def _prior(
    reading: Reading, task: Task, groups: Tensor, opinion: Opinion | None, before: Accuracy | None
) -> tuple[np.ndarray, np.ndarray]:
    """The log-odds that each answer is right, and columns whose weights have a standard normal prior."""
    answers = task.decide(reading.logits).numpy()
    confidence = _standard(logit(task.confidence(reading.logits).double().numpy().clip(1e-4, 1 - 1e-4)))
    vectors = directions(reading.features) if opinion is None else opinion.vectors
    typicality = _standard((vectors @ vectors.T).gather(1, nearest(vectors, 10)).mean(1).numpy())
    offset, doubt, columns = 0.7 + 0.5 * confidence, _MOST_DOUBT, []
    if opinion is not None and before is not None:
        doubt = _MOST_DOUBT if opinion.unaided is None else opinion.labelling.doubt
        agrees = answers == opinion.labelling.labels.numpy()
        if_not = np.clip(doubt / 2, 0.03, 0.3)
        if_so = np.clip((before.estimate - if_not * (1 - agrees.mean())) / max(agrees.mean(), 0.01), if_not, 0.985)
        offset = logit(np.where(agrees, if_so, if_not)) + 0.2 * confidence
        columns = [agrees, ~agrees]
    spread = 0.6 + 1.2 * doubt
    repeated = np.flatnonzero(np.bincount(groups) > 1)
    design = [
        spread * np.column_stack([np.ones(len(answers)), *columns]),
        spread * 0.4 * np.column_stack([confidence, typicality]),
        spread * 0.7 * (answers[:, None] == np.unique(answers)),
        2.0 * (groups.numpy()[:, None] == repeated),
    ]
    return offset, np.hstack(design)


def _posterior(offset: np.ndarray, design: np.ndarray, right: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws of the weights, by Laplace's approximation."""
    weights = np.zeros(design.shape[1])
    for _ in range(25):
        chance = expit(offset + design @ weights)
        precision = (design.T * (chance * (1 - chance))) @ design + np.eye(len(weights))
        step = np.linalg.solve(precision, design.T @ (right - chance) - weights)
        weights += step / max(1, np.abs(design @ step).max())  # a full Newton step may overshoot
        if np.abs(step).max() < 1e-3:
            break
    return weights + np.linalg.solve(np.linalg.cholesky(precision).T, rng.standard_normal((len(weights), _DRAWS))).T


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-6)
