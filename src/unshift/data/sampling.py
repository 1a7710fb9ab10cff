"""Choosing a few rows from all over a set. `ImageSet.sample` chooses by content instead."""

import numpy as np


def evenly_spaced(count: int, most: int) -> list[int]:
    """At most `most` rows, at a fixed stride from the first."""
    return [step * count // min(count, most) for step in range(min(count, most))]


def even_sample(count: int, most: int, labels: np.ndarray | None = None) -> np.ndarray:
    """At most `most` rows, in order: a random one from each equal stretch, or from the classes in turn.

    A fixed stride could meet only one of two cameras that take turns, and plain chance could miss a rare class.
    """
    rng = np.random.default_rng(0)
    if count <= most:
        return np.arange(count)
    if labels is None:
        edges = np.arange(most + 1) * count // most
        return rng.integers(edges[:-1], edges[1:])
    shuffled = rng.permutation(count)
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    turns = np.arange(count) - np.searchsorted(labels[by_class], labels[by_class])
    return np.sort(by_class[turns.argsort(stable=True)[:most]])
