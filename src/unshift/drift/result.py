"""What `check` returns."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unshift.drift import wording
from unshift.drift.advice import PythonCall, ShellCall, portable_commands
from unshift.drift.assessment import Assessment
from unshift.drift.findings import Findings
from unshift.drift.part import Part
from unshift.drift.reference import ReferenceSource
from unshift.drift.report import write_report
from unshift.drift.to_label import write_table
from unshift.errors import UnshiftError
from unshift.evidence.accuracy import Accuracy
from unshift.files import OutputKind, PathLike, atomic_output
from unshift.models.task import Task
from unshift.reporting import CHECK_REPORT
from unshift.reporting.notebook import notebook_html

_JSON = OutputKind("the result of a check", rb'\A\{\s*"drifted": (true|false|null),\s*"verdict"')


@dataclass(frozen=True, repr=False)
class CheckResult:
    """It prints as a verdict. `drifted`, `groups`, `accuracy` and the methods are the interface."""

    findings: Findings
    call: PythonCall | ShellCall
    labels: Mapping[int, str]  # those that were given, by index
    reference: ReferenceSource | None
    for_labels: Callable[[], Assessment | None]  # of more images than the verdict needed, so made only if asked for

    @property
    def drifted(self) -> bool | None:
        """Whether the images, or those of any subfolder, have changed. Another mix of classes alone is no change.

        None without a reference, or with too few scenes to tell.
        """
        return self.findings.drifted

    @property
    def groups(self) -> dict[str, Part]:
        """Each subfolder that was judged on its own, by name, with `.drifted`, `.count` and a history's `.since`."""
        return {part.name: part for part in self.findings.parts if part.drifted is not None}

    @property
    def accuracy(self) -> Accuracy | None:
        """`.estimate`, `.low` and `.high`, as shares from 0 to 1. None where there are no grounds for a number."""
        return self.findings.accuracy

    @property
    def outliers(self) -> list[str]:
        """The files that seem to be of no class, among those that were read, as paths inside the folder."""
        return [self.findings.images.file(index) for index in self.findings.outliers]

    @property
    def unknown_group(self) -> list[str]:
        """Files that are alike and seem to fit no class, so that they may be of one that the model lacks."""
        return [self.findings.images.file(index) for index in self.findings.unknown_group]

    def to_label(self, count: int) -> list[str]:
        """The files most worth labelling, best first, as paths inside the folder. Labelled ones are left out."""
        findings = self.findings
        require_one_label(findings.model.task)
        if count < 1:
            raise UnshiftError(f"The number of images to label must be 1 or more, not {count}.")
        assessment = self.for_labels()
        assert assessment is not None
        return [findings.images.file(index) for index in assessment.most_telling(count)]

    def save_to_label(self, path: PathLike, count: int) -> list[str]:
        """Write `to_label(count)` as a CSV to fill in, and after it the given labels. Returns the new files."""
        given = {self.findings.images.file(index): name for index, name in self.labels.items()}
        if not (files := self.to_label(count)):
            raise UnshiftError(
                f"Every image of {self.findings.images.name} that was read is labelled, or the model has learnt it."
            )
        write_table(path, dict.fromkeys(files, "") | given)
        return files

    def save(self, path: PathLike) -> None:
        """Write the HTML page, or `to_dict()` if the name ends in .json."""
        if result_kind(path) is CHECK_REPORT:
            write_report(path, self.findings, portable_commands(self.call, self.findings.step))
            return
        with atomic_output(path, _JSON) as partial:
            partial.write_text(json.dumps(self.to_dict(), indent=2) + "\n")

    def save_reference(self, path: PathLike) -> None:
        """Write what later checks of this model need of the reference, so that its images need not be kept."""
        if self.reference is None:
            raise UnshiftError("This check had no reference to save; pass the training images as reference=.")
        self.reference.whole.save(path)

    def to_dict(self, *, portable: bool = True) -> dict[str, Any]:
        """Everything, as JSON can hold it. Unless `portable`, the next step's commands keep absolute paths."""
        findings = self.findings
        comparison, reference, fix, step = findings.comparison, findings.reference, findings.fix, findings.step
        assessment, focus = findings.assessment, findings.focus
        commands = portable_commands(self.call, step) if portable else self.call.commands(step)
        return {
            "drifted": self.drifted,
            "verdict": wording.verdict(findings),
            "changes": focus.words,
            "share": focus.changes.share if focus.drifted else None,
            "since": focus.since and str(focus.since),
            "groups": {name: _group(part) for name, part in self.groups.items()},
            "not_judged": [part.name for part in findings.parts if part.drifted is None],
            "fix": fix and {"name": fix.name, "action": fix.action},
            "class_mix_changed": comparison and comparison.passes("class_mix"),
            "accuracy": self.accuracy and self.accuracy._asdict(),
            "grounds": wording.grounds(findings),
            "outliers": list(map(findings.shown_file, findings.outliers)),
            "unknown_group": list(map(findings.shown_file, findings.unknown_group)),
            "next_step": {"kind": step.kind, "reason": step.reason, "commands": commands},
            "tests": comparison
            and {name: each._asdict() | {"fired": findings.fired(name)} for name, each in comparison.effects.items()},
            "class_mix": [each._asdict() for each in findings.class_mix],
            "model": findings.model.title,
            "teacher": assessment.teacher if assessment else [],
            "images": {
                "name": findings.images.name,
                "count": len(findings.images),
                "read": len(findings.sample),
                "distinct": findings.distinct,
                "labelled": len(self.labels),
            },
            "reference": reference and reference.record.model_dump(include={"name", "count", "accuracy"}),
        }

    def __str__(self) -> str:
        findings = self.findings
        lines = [
            wording.verdict(findings),
            f"Accuracy: {wording.accuracy(findings)} {wording.grounds(findings)}",
            *(f"{title}: {text}" for title, text, _ in wording.of_no_class(findings)),
            f"Next: {findings.step.reason}",
        ]
        return "\n".join([*lines, *(f"  {command}" for command in self.call.commands(findings.step))])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return notebook_html(str(self), self.save)


def result_kind(path: PathLike) -> OutputKind:
    suffix = Path(path).suffix.lower()
    if suffix in (".safetensors", ".csv"):
        other = "--save-reference (save_reference" if suffix == ".safetensors" else "--to-label (save_to_label"
        raise UnshiftError(f"A check's result is an .html page or .json; for {path}, use {other} in Python).")
    return _JSON if suffix == ".json" else CHECK_REPORT


def _group(part: Part) -> dict[str, Any]:
    return {
        "drifted": part.drifted,
        "count": part.count,
        "changes": part.words,
        "since": part.since and str(part.since),
    }


def require_one_label(task: Task) -> None:
    if task == "none":
        raise UnshiftError("Without a classifier, check gives only the verdict and works with no labels.")
    if task == "multilabel":
        raise UnshiftError(
            "For a model with several labels an image, check gives only the verdict and works with no labels; "
            "measure its accuracy with evaluate."
        )
