"""Whether a model's answers fit the labels far better with its outputs in another order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

_LEAST_GAIN = 0.25  # in mean recall, over the classes that move
_LEAST_OVER_CHANCE = 0.15
_SIGNIFICANCE = 0.01


class Order(NamedTuple):
    outputs: Ints  # the output that each assumed one should be
    before: float  # mean recall over the classes that move
    after: float


def better_order(labels: Ints, predicted: Ints, names: Sequence[str]) -> Order | None:
    """The order of sorted names, as ImageFolder has it, or else the best assignment, if it is clearly better.

    An assignment fits any few images, so it is found on one half of each class and judged on the other. Recall is
    averaged over classes, or a model that answers one class would look right with that class renamed to the largest.
    """
    if labels.ndim == 2:
        rows, labels = labels.nonzero()
        answers = predicted[rows].clip(0)
    else:
        labels, answers = labels[predicted >= 0], predicted[predicted >= 0]
    by_name = np.argsort(np.argsort(names, kind="stable"))
    scores = _judged(labels, by_name[labels], answers)
    named = Order(by_name, *scores) if scores else None

    halves = np.empty(len(labels), dtype=bool)
    halves[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % 2
    held_out = labels.copy()
    for half in (halves, ~halves):
        held_out[half] = _assignment(labels[~half], answers[~half], len(names))[labels[half]]
    scores = _judged(labels, held_out, answers)
    if scores and (named is None or _hits(held_out, answers).sum() > _hits(by_name[labels], answers).sum()):
        return Order(_assignment(labels, answers, len(names)), *scores)
    return named or _plainly_another(labels, answers, names)


def _plainly_another(labels: Ints, answers: Ints, names: Sequence[str]) -> Order | None:
    """Too few images cannot prove an order, but the alphabet is a mere guess, and stands only if they allow it."""
    if answers.ndim > 1 or not len(labels) or any(name.isdecimal() for name in names):
        return None
    outputs = _assignment(labels, answers, len(names))
    moved = labels != outputs[labels]
    if len(np.unique(labels[moved])) < 2 or (outputs[labels] != answers).any():
        return None
    return Order(outputs, 0.0, 1.0)


def _hits(labels: Ints, answers: Ints) -> NDArray[np.bool]:
    return labels == answers if answers.ndim == 1 else answers[np.arange(len(labels)), labels] > 0


def _judged(labels: Ints, relabelled: Ints, answers: Ints) -> tuple[float, float] | None:
    """The mean recall of the classes that moved, before and after, if the gain is large and no accident."""
    from scipy.stats import binom

    moved = labels != relabelled
    _, classes, sizes = np.unique(labels[moved], return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return None
    was, now = _hits(labels, answers)[moved], _hits(relabelled, answers)[moved]
    before, after = (float(np.average(hits, weights=1 / sizes[classes])) for hits in (was, now))
    # A model that ignores the image also gains, if classes move to the outputs that it favours.
    weights = 1 / np.bincount(labels)[labels]
    shares = np.bincount(answers, weights, relabelled.max() + 1) if answers.ndim == 1 else weights @ answers
    chance = min(shares[relabelled[moved]].mean() / weights.sum(), 1)
    is_large = after >= max(2 * before, before + _LEAST_GAIN, chance + _LEAST_OVER_CHANCE)
    is_accident = binom.sf(now.sum() - 1, len(now), max(chance, was.mean())) > _SIGNIFICANCE
    return (before, after) if is_large and not is_accident else None


def _assignment(labels: Ints, answers: Ints, count: int) -> Ints:
    """The permutation of the outputs with the highest mean recall (the Hungarian method)."""
    from scipy.optimize import linear_sum_assignment

    rows, answered = (np.arange(len(labels)), answers) if answers.ndim == 1 else answers.nonzero()
    used = np.union1d(labels, answered)
    recall = np.eye(len(used), dtype=np.float32) * 1e-4  # a tie leaves a class where it is
    cells = np.searchsorted(used, labels[rows]), np.searchsorted(used, answered)
    np.add.at(recall, cells, 1 / np.bincount(labels, minlength=1)[labels[rows]])
    outputs = np.arange(count)
    outputs[used] = used[linear_sum_assignment(recall, maximize=True)[1]]
    return outputs
