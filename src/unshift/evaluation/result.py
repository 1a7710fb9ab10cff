"""What an evaluation found."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from unshift.errors import UnshiftError
from unshift.evaluation import plots, wording
from unshift.evaluation.rows import PLAIN, Changes, ClassRow, Correction, MethodSummary, Row
from unshift.evaluation.streams import GIVEN_STREAM
from unshift.files import OutputKind, PathLike, atomic_output, check_writable, is_stdout
from unshift.reporting import EVALUATION_REPORT, confusion_table, write_page
from unshift.reporting.confusion import ConfusionTable
from unshift.reporting.notebook import notebook_html

JSON_FORMAT = {"format": "unshift-evaluation", "format_version": 2}
EVALUATION_JSON = OutputKind("an evaluation's JSON", rb'\A\{\s*"format": "unshift-evaluation(-folders)?"')

_KINDS = {".html": EVALUATION_REPORT, ".json": EVALUATION_JSON}


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Index a row by method for its `.top1`, `.balanced`, and its `.gain` over the plain model from `.low` to `.high`.

    `by_class`, `confusion` and `changes` are about the images as given. A stored corrupted set has only `by_class`.
    """

    verdict: str
    methods: dict[str, MethodSummary]
    clean: Row | None  # the images as they were given
    corrupted: Row | None  # all corrupted images together
    by_corruption: dict[str, Row]
    by_severity: dict[str, Row]
    by_part: dict[str, Row]  # such as "fog/3"
    by_class: dict[str, ClassRow]  # every class that has images or predictions
    confusion: dict[str, list[list[int]]]  # for each method, [true index, predicted index or -1, images]
    changes: dict[str, Changes]
    corrections: dict[str, Correction]  # what npc chose for each stream
    not_applicable: dict[str, str]  # the reason for each method that was left out
    notes: list[str]
    skipped: list[str]  # the reason for each unreadable file
    provenance: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        figures = asdict(self)
        for changes in figures["changes"].values():
            for example in changes["fixed_examples"] + changes["broke_examples"]:
                del example["picture"]
        return JSON_FORMAT | figures

    def save(self, path: PathLike) -> None:
        """Write a self-contained report to a path that ends in .html, or the figures to one in .json or to "-"."""
        if (kind := check_output(path)) is EVALUATION_REPORT:
            template = Path(__file__).with_name("report.html")
            write_page(path, template, kind, result=self, plots=plots, wording=wording)
        else:
            with atomic_output(path, kind) as partial:
                partial.write_text(json.dumps(self.to_dict(), indent=2) + "\n")

    @property
    def headline_rows(self) -> dict[str, Row]:
        """The row that the verdict is about, then the other one."""
        rows = [("as given", self.clean), ("corrupted", self.corrupted)]
        if self.provenance["stored"]:
            rows = [("corrupted", self.corrupted), ("uncorrupted", self.clean)]
        return {name: row for name, row in rows if row is not None}

    @property
    def rivals(self) -> list[str]:
        return [name for name in self.methods if name != PLAIN]

    @property
    def baseline(self) -> str:
        """What the others are compared with, for a sentence. Its rows are always under "plain"."""
        return str(self.provenance.get("baseline", wording.PLAIN_MODEL))

    @property
    def shown(self) -> dict[str, str]:
        """Each method's name in a table."""
        return {method: method for method in self.methods} | {PLAIN: self.provenance.get("baseline", PLAIN)}

    @property
    def multilabel(self) -> bool:
        return bool(self.provenance["task"] == "multilabel")

    @property
    def origin(self) -> str:
        """Where the corrupted images came from."""
        return f"{'' if self.provenance['stored'] or not self.corrupted else 'corruptions '}{self.provenance['origin']}"

    def weakest_classes(self, count: int) -> dict[str, ClassRow]:
        """The classes with images: all in the model's order, or if too many, the plain model's lowest recalls first."""
        rows = [(name, row) for name, row in self.by_class.items() if row.images]
        if len(rows) > count:
            rows.sort(key=lambda item: (item[1][PLAIN].recall, -item[1].images))
        return dict(rows[:count])

    def confusion_table(self, method: str) -> ConfusionTable:
        names = {row.index: name for name, row in self.by_class.items()}
        true, predicted, counts = np.transpose(self.confusion[method])
        return confusion_table(true, predicted, [names.get(index, "") for index in range(max(names) + 1)], counts)

    def findings(self) -> list[str]:
        """One sentence a method."""
        rows = self.headline_rows.items()
        named = {f"images {name}" if name == "as given" else f"{name} images": row for name, row in rows}
        return wording.findings(named, self.multilabel, self.baseline) + self.remarks()

    def remarks(self) -> list[str]:
        """The classes that the model never predicts, what npc chose, and which methods were left out."""
        left_out = [f"{method} was left out: {reason}" for method, reason in self.not_applicable.items()]
        return [
            *wording.unpredicted(self.by_class, self.baseline),
            *wording.choices(self.corrections, GIVEN_STREAM),
            *left_out,
        ]

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *self.findings(), *self.notes])

    def _repr_html_(self) -> str:
        return notebook_html(repr(self), self.save)


def check_output(path: PathLike) -> OutputKind:
    """What `Evaluation.save` would write to the path, if it can. Call it before the long work."""
    if (kind := EVALUATION_JSON if is_stdout(path) else _KINDS.get(Path(path).suffix.lower())) is None:
        raise UnshiftError(f"Cannot write {path}: its name must end in .html or .json.")
    check_writable(path, kind)
    return kind
