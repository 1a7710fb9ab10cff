"""`unshift.evaluate_folders`: the same models on several folders, in one table."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unshift.data.folder import require_labels, shown_name
from unshift.data.sources import Labels, open_images
from unshift.errors import UnshiftError
from unshift.evaluation.api import evaluate
from unshift.evaluation.result import EVALUATION_JSON, Evaluation, check_output
from unshift.evaluation.shipping import what_to_ship
from unshift.files import PathLike, atomic_output
from unshift.models.model import Model
from unshift.reporting import write_page
from unshift.reporting.notebook import notebook_html

JSON_FORMAT = {"format": "unshift-evaluation-folders", "format_version": 1}


@dataclass(frozen=True, repr=False)
class FolderEvaluations:
    """`folders` has each one's `Evaluation`, by its name."""

    folders: dict[str, Evaluation]

    @property
    def verdict(self) -> str:
        rows = {name: next(iter(each.headline_rows.values())) for name, each in self.folders.items()}
        learnt = {name: each.provenance.get("learnt", {}) for name, each in self.folders.items()}
        first = next(iter(self.folders.values()))
        if not first.rivals:
            worst = min(rows, key=lambda name: rows[name]["plain"].top1)
            return f"The model does worst on {worst}, with {rows[worst]['plain'].top1:.1f}% right."
        return what_to_ship(rows, learnt, first.baseline)

    @property
    def table(self) -> list[list[str]]:
        """The headings, and a row for each model on each folder."""
        lines = [["Folder", "Model", "Top-1", "Gain (95%)", "Balanced"]]
        for name, result in self.folders.items():
            row = next(iter(result.headline_rows.values()))
            for place, (method, score) in enumerate(row.scores.items()):
                gain = f"{score.gain:+.1f} ({score.low:+.1f} to {score.high:+.1f})" if place else ""
                folder = "" if place else f"{name} ({row.images:,})"
                lines.append([folder, result.shown[method], f"{score.top1:.1f}", gain, f"{score.balanced:.1f}"])
        return lines

    @property
    def notes(self) -> list[str]:
        return [f"{name}: {note}" for name, each in self.folders.items() for note in [*each.remarks(), *each.notes]]

    @property
    def skipped(self) -> list[str]:
        return [reason for each in self.folders.values() for reason in each.skipped]

    def to_dict(self) -> dict[str, Any]:
        folders = {name: each.to_dict() for name, each in self.folders.items()}
        return JSON_FORMAT | {"verdict": self.verdict, "folders": folders}

    def save(self, path: PathLike) -> None:
        """As `Evaluation.save`."""
        if (kind := check_output(path)) is not EVALUATION_JSON:
            write_page(path, Path(__file__).with_name("folders.html"), kind, result=self)
            return
        with atomic_output(path, kind) as partial:
            partial.write_text(json.dumps(self.to_dict(), indent=2) + "\n")

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        form = "  ".join(f"{{:{side}{width}}}" for side, width in zip("<<>>>", widths, strict=True))
        lines = (form.format(*row) for row in self.table)
        return "\n".join([self.verdict, "", *lines, *self.notes])

    def _repr_html_(self) -> str:
        return notebook_html(repr(self), self.save)


def evaluate_folders(
    models: Model | Sequence[Model],
    folders: Sequence[PathLike],
    *,
    labels: Mapping[Any, Labels] | None = None,
    resume: PathLike | None = None,
    **options: Any,
) -> FolderEvaluations:
    """Score the same models on each folder, such as the old site's and the new one's, and say which to ship.

    Args:
        models: From `unshift.load`. The others are compared with the first.
        folders: Folders, lists of files, or data sets by name.
        labels: For each of the `folders` that has no class folders, its table or mapping of labels.
        resume: As in `evaluate`, with a number for each folder. Finished folders are scored again.
        options: Those of `evaluate`, but for the corruptions.

    Returns:
        A result with `.verdict`, `.folders`, `.to_dict()` and `.save(path)`. It prints as the verdict and one table.

    Example:
        >>> print(unshift.evaluate_folders([old, new], ["test/", "this_week/"]))
    """
    if isinstance(folders, str | os.PathLike) or not folders:
        raise UnshiftError("Give a list of folders; for a single one, use evaluate.")
    tables = {Path(folder): table for folder, table in (labels or {}).items()}
    if unknown := tables.keys() - set(map(Path, folders)):
        raise UnshiftError(f"There are labels for {unknown.pop()}, which is not one of the folders.")
    for folder in folders:  # before the long work
        if os.path.isdir(folder) and Path(folder) not in tables:
            require_labels(open_images(folder))
    if options.get("corruptions", "none") not in ("none", ["none"]):
        raise UnshiftError("The table of several folders is about the images as given; corrupt one folder at a time.")
    results = {}
    for place, (name, folder) in enumerate(zip(_names(folders), folders, strict=True), 1):
        own: dict[str, Any] = {"labels": tables.get(Path(folder)), "resume": resume and f"{resume}.{place}"}
        own["corruptions"] = "none"
        results[name] = evaluate(models, folder, **(options | own))
    return FolderEvaluations(results)


def _names(folders: Sequence[PathLike]) -> list[str]:
    """Each one's own name, with its parent's or a number where that does not tell them apart."""
    paths = [Path(os.path.abspath(each)) for each in folders]
    for names in ([shown_name(each) for each in paths], [f"{each.parent.name}/{each.name}" for each in paths]):
        if len(set(names)) == len(names):
            return names
    return [f"{shown_name(each)} {place}" for place, each in enumerate(paths, 1)]
