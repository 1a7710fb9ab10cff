"""What an evaluation found."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from unshift.errors import UnshiftError
from unshift.evaluation.methods import PLAIN
from unshift.evaluation.metrics import CONFIDENCE, Score
from unshift.files import PathLike, atomic_output, check_writable

JSON_FORMAT = {"format": "unshift-evaluation", "format_version": 1}


@dataclass(frozen=True)
class Row:
    """Every method's score on one group of images."""

    images: int
    scores: dict[str, Score]

    def __getitem__(self, method: str) -> Score:
        return self.scores[method]


@dataclass(frozen=True)
class MethodSummary:
    description: str
    ms_per_image: float
    mce: float | None  # over the 15 test corruptions; only for the whole of the official ImageNet-C
    mce_19: float | None  # over all 19, as the NP-C paper describes it


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Index a row by method for its `.top1`, and its `.gain` over the plain model between `.low` and `.high`."""

    methods: dict[str, MethodSummary]
    clean: Row | None  # the images as they were given
    corrupted: Row | None  # all corrupted images together
    by_corruption: dict[str, Row]
    by_severity: dict[str, Row]
    by_part: dict[str, Row]  # such as "fog/3"
    not_applicable: dict[str, str]  # the reason for each method that was left out
    notes: list[str]
    skipped: list[str]  # the reason for each unreadable file
    provenance: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return JSON_FORMAT | asdict(self)

    def save(self, path: PathLike) -> None:
        """Write a self-contained report to a path that ends in .html, or the figures to one that ends in .json."""
        if check_output(path) == ".json":
            with atomic_output(path) as partial:
                partial.write_text(json.dumps(self.to_dict(), indent=2) + "\n")
        else:
            from unshift.evaluation.report import write_report  # matplotlib is slow to import

            write_report(self, path)

    @property
    def headline_rows(self) -> dict[str, Row]:
        return {name: row for name, row in (("corrupted", self.corrupted), ("clean", self.clean)) if row is not None}

    @property
    def rivals(self) -> list[str]:
        return [name for name in self.methods if name != PLAIN]

    def findings(self) -> list[str]:
        """One sentence a method."""
        rows = self.headline_rows.items()
        plain = " and ".join(f"{row[PLAIN].top1:.1f}% of {row.images:,} {name} images" for name, row in rows)
        sentences = [f"The plain model gets {plain} right."]
        for method in self.rivals:
            sentences.append(f"{method} {', and '.join(_finding(row[method], name) for name, row in rows)}.")
        return sentences + [f"{method} was left out: {reason}" for method, reason in self.not_applicable.items()]

    def __repr__(self) -> str:
        return "\n".join(self.findings() + self.notes)


def check_output(path: PathLike) -> str:
    """The suffix of a path that `Evaluation.save` can write. Call it before the long work."""
    if (suffix := Path(path).suffix.lower()) not in (".html", ".json"):
        raise UnshiftError(f"Cannot write {path}: its name must end in .html or .json.")
    check_writable(path)
    return suffix


def _finding(score: Score, images: str) -> str:
    interval = f"{CONFIDENCE:.0%} interval {score.low:+.1f} to {score.high:+.1f}"
    if score.verdict == "unclear":
        return f"shows no clear difference on {images} images ({score.gain:+.1f}; {interval})"
    return f"{'gains' if score.gain > 0 else 'loses'} {abs(score.gain):.1f} points on {images} images ({interval})"
