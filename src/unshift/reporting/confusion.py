"""A confusion matrix small enough to read, for the `confusion` macro of parts.html."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

MOST_CLASSES = 20


class ConfusionTable(NamedTuple):
    names: list[str]
    counts: list[list[int]]  # a row for each true class; after a column for each name, one for all other answers
    hidden: int  # classes that occur, and did not fit


def confusion_table(
    labels: ArrayLike, predicted: ArrayLike, classes: Sequence[str], counts: ArrayLike = 1
) -> ConfusionTable:
    """Tabulate pairs of class indices, each of which occurs `counts` times. A negative prediction is no answer.

    Of more than `MOST_CLASSES` classes that occur, those that take part in the most errors are kept.
    """
    true, said, weights = np.broadcast_arrays(np.asarray(labels, int), np.asarray(predicted, int), counts)
    both, twice = np.concatenate([true, said]), np.tile(weights, 2)
    errors = np.bincount(both[both >= 0], (twice * np.tile(true != said, 2))[both >= 0], len(classes))
    occurring = np.unique(both[both >= 0])
    shown = np.sort(occurring[np.argsort(-errors[occurring], kind="stable")[:MOST_CLASSES]])

    places = np.full(len(classes) + 1, len(shown))
    places[shown] = range(len(shown))
    table = np.zeros((len(shown) + 1, len(shown) + 1), int)
    np.add.at(table, (places[true], places[said.clip(-1)]), weights)
    return ConfusionTable([classes[index] for index in shown], table[:-1].tolist(), len(occurring) - len(shown))
