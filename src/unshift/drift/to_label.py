"""The images most worth labelling, and the table in which to label them."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from unshift.drift.opinion import Opinion
from unshift.files import OutputKind, PathLike, atomic_output
from unshift.prediction.tables import Csv

# Only while every label is still empty: one that was filled in is someone's work.
EMPTY_TABLE = OutputKind("an empty table of images to label", rb"\A(\xef\xbb\xbf)?file,label\r?\n(.*,\r?\n)*\Z")


def teachers_doubts(opinion: Opinion, answers: Tensor) -> Tensor:
    """From 0, where the teacher is sure of the model's answer, to 1."""
    return (1 - opinion.labelling.probabilities.amax(1) + (opinion.labelling.labels != answers)) / 2


def most_telling(vectors: Tensor, doubts: Tensor, labelled: Sequence[int], count: int) -> list[int]:
    """Rows that each stand for many others, above all doubtful ones, by greedy facility location.

    `vectors` are of unit length, and `doubts` from 0 to 1. What `labelled` rows stand for needs no second label.
    """
    similarity, weights = (vectors @ vectors.T).clamp_min(0), 1 + doubts
    free = torch.ones(len(vectors), dtype=torch.bool)
    free[list(labelled)] = False
    covered = (similarity * ~free).amax(1)
    chosen = []
    for _ in range(min(count, int(free.sum()))):
        row = int(((similarity - covered).clamp_min(0) @ weights).masked_fill(~free, -1).argmax())
        chosen.append(row)
        covered, free[row] = torch.maximum(covered, similarity[row]), False
    return chosen


def write_table(path: PathLike, labels: Mapping[str, str]) -> None:
    """A row for each file. Excel needs the byte order mark to read names as UTF-8."""
    form = Csv()
    # Readers drop the spaces around a cell.
    files = (f"./{file}" if file[:1].isspace() else file for file in labels)
    rows = (form.cells({"file": file, "label": label}) for file, label in zip(files, labels.values(), strict=True))
    with atomic_output(path, EMPTY_TABLE) as partial, partial.open("w", encoding="utf-8-sig", newline="") as stream:
        form.write(["file", "label"], rows, stream)
