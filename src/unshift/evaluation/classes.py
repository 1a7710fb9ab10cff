"""The parts of a result that name classes: the table by class, confusions, and the answers that each method changed."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from unshift.data.preprocessing import Preprocessing
from unshift.data.sampling import evenly_spaced
from unshift.evaluation.rows import Changes, ClassRow, ClassScore, Example
from unshift.evaluation.selection import fitted_bytes
from unshift.evaluation.streams import Streams
from unshift.evaluation.tally import RIGHT, WRONG, Tally
from unshift.evaluation.wording import shortened
from unshift.reporting import thumbnail

_EXAMPLES = 8  # of what each method fixed, and of what it broke


def distinct_names(classes: Sequence[str] | None, count: int) -> list[str]:
    """A name for each output. ImageNet has two classes called "crane"."""
    names = list(classes or map(str, range(count)))
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} ({index})" for index, name in enumerate(names)]


def class_rows(counts: NDArray[np.integer], methods: Sequence[str], names: Sequence[str]) -> dict[str, ClassRow]:
    """`counts` is (methods, 3, classes), as in a Tally."""
    rows = {}
    for index in np.flatnonzero(counts.any((0, 1))).tolist():
        scores = {
            method: ClassScore(said, 100 * both / has if has else None, 100 * both / said if said else None)
            for method, (has, said, both) in zip(methods, counts[..., index].tolist(), strict=True)
        }
        rows[names[index]] = ClassRow(index, int(counts[0, 0, index]), scores)
    return rows


def confusions(tally: Tally, streams: Streams, methods: Sequence[str]) -> dict[str, list[list[int]]]:
    """Only the pairs that occur: a thousand classes would make a million cells."""
    numbers, found = np.flatnonzero(tally.scored[: len(streams.first)]), {}
    for row, method in enumerate(methods):
        pairs = np.stack([streams.labels[0][numbers], tally.decisions(row, numbers)], axis=1)
        found[method] = np.column_stack(np.unique(pairs, axis=0, return_counts=True)).tolist()
    return found


def changes(
    tally: Tally, streams: Streams, methods: Sequence[str], names: Sequence[str], preprocessing: Preprocessing
) -> dict[str, Changes]:
    images, outcomes = streams.first, tally.outcomes[:, : len(streams.first)].numpy()

    def named(answer: NDArray[np.integer]) -> str:
        classes = np.flatnonzero(answer).tolist() if streams.multilabel else [int(answer)]
        return ", ".join(names[index] for index in classes if index >= 0) or "nothing"

    def example(method: int, number: int) -> Example:
        label = named(streams.labels[0][number])
        before, after = (named(tally.decisions(row, np.array([number]))[0]) for row in (0, method))
        file = images.file(number)
        picture = thumbnail(
            fitted_bytes(images, number, preprocessing), f"{shortened(before)} → {shortened(after)}", file
        )
        return Example(file, label, before, after, picture)

    def examples(method: int, numbers: NDArray[np.int64]) -> list[Example]:
        rows = evenly_spaced(len(numbers), _EXAMPLES)  # a folder's order is one class at a time
        return [example(method, int(numbers[row])) for row in rows]

    found = {}
    for method, name in enumerate(methods[1:], start=1):
        fixed = np.flatnonzero((outcomes[0] == WRONG) & (outcomes[method] == RIGHT))
        broke = np.flatnonzero((outcomes[0] == RIGHT) & (outcomes[method] == WRONG))
        found[name] = Changes(len(fixed), len(broke), examples(method, fixed), examples(method, broke))
    return found
