"""The next step, and how to type it in Python or in a shell."""

import os
import shlex
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from unshift.drift.fixes import Fix
from unshift.evidence.accuracy import Accuracy
from unshift.evidence.rules import RULES

_LABEL = (
    "Label a few images, here or on the page of `unshift label`. They show the accuracy, and adapt learns from them."
)


class Step(NamedTuple):
    kind: str  # the manual lists them
    reason: str
    labels: int = 0  # how many to ask for
    folder: str = ""  # the subfolder to check


def choose_step(
    *,
    drifted: bool | None,
    fix: Fix | None,
    accuracy: Accuracy | None,
    usual: float | None,
    labelled: int,
    classes: int,
    correction_helps: Callable[[], bool],
    multilabel: bool,
) -> Step:
    if fix:
        return Step("fix-input", f"Fix the input: {fix.action}. That ended the drift in a sample. Then check again.")
    needed = min(usual or 1, RULES.good_enough) - RULES.small_cost
    # Without drift, only a measured loss counts, and the model's accuracy on its own training images is no yardstick.
    failing = accuracy is not None and (accuracy.high if labelled else accuracy.high + RULES.wide_range) < needed
    if drifted is False and not failing:
        return Step("nothing", "Nothing. The images are of the kind that the model knows.")
    if multilabel and drifted is None:
        return Step("nothing", "Nothing can be said without a reference; give the training images as one.")
    wide = accuracy is None or accuracy.high - accuracy.low > RULES.wide_range
    if accuracy and not wide and accuracy.estimate >= needed:
        return Step("nothing", f"Nothing. The model {'still ' * bool(drifted)}does well on these images.")
    if multilabel or correction_helps():
        why = "it is the method for several labels an image" if multilabel else "it helped on a sample"
        return Step("calibrate", f"Correct each image with NP-C: {why}, and needs only the clean images.")
    if wide and not failing and labelled < (wanted := RULES.labels_to_ask(classes)):
        return Step("label", _LABEL, wanted)
    if drifted is False:
        return Step("adapt", "Adapt the model: the images look as usual, but it gets too many of them wrong.")
    return Step("adapt", "Adapt the model to these images.")


@dataclass(frozen=True)
class PythonCall:
    """The arguments of `check`: a path where one was given."""

    images: str | None
    reference: str | None  # None also if it is a saved one
    labels: str | None
    has_labels: bool
    has_source: bool  # whether the reference was images, which `adapt` can take
    keep_head: bool  # they have subfolders that are not the model's classes
    trust_names: bool
    add_classes: bool  # the labels hold a class that was added in `unshift label`

    def commands(self, step: Step) -> list[str]:
        images = repr(self.images) if self.images else "images"
        reference = repr(self.reference) if self.reference else "training_images"
        labels = f", target_labels={repr(self.labels) if self.labels else 'labels'}" * self.has_labels
        more = (
            f", source={reference}" * self.has_source
            + ", new_head=False" * self.keep_head
            + labels
            + ", add_classes=True" * self.add_classes
            + ", trust_names=True" * self.trust_names
        )
        subfolder = (
            f"print(unshift.check(model, {step.folder!r}, reference={reference if self.has_source else 'reference'}))"
        )
        return {
            "check-subfolder": [subfolder],
            "label": [f"result.save_to_label({free_name('to-label.csv')!r}, {step.labels})"],
            "adapt": [f"adapted = unshift.adapt(model, {images}{more}).model"],
            "calibrate": [
                f"calibration = unshift.tune(model, unshift.calibrate(model, {reference}), {reference})",
                f"rows = unshift.predict(unshift.load(model, calibration=calibration), {images})",
            ],
        }.get(step.kind, [])

    def portable(self) -> "PythonCall":
        images, reference, labels = (each and _portable(each) for each in (self.images, self.reference, self.labels))
        return replace(self, images=images, reference=reference, labels=labels)


@dataclass(frozen=True)
class ShellCall:
    """The command line of `check` or `label`, in the parts that other commands take too."""

    images: Sequence[str]
    model: Sequence[str]  # all flags that make the model
    reference: str | None = None
    reference_is_saved: bool = False
    labels: str | None = None
    columns: Sequence[str] = ()  # the flags that name those of `labels`
    teacher: Sequence[str] = ()
    to_fill: str | None = None  # the table that this run writes
    keep_head: bool = False  # the reference has subfolders that are not the model's classes
    add_classes: bool = False

    def commands(self, step: Step) -> list[str]:
        folders, reference = (
            list(map(_positional, self.images)),
            ["--reference", self.reference] if self.reference else [],
        )
        images = folders[0] if len(folders) == 1 else "ONE_FOLDER"  # adapt takes one target
        check = ["check", *folders, *self.model, *reference, *self.teacher]
        labels = [self.labels, *self.columns] if self.labels else []
        checked = [*check, *(["--labels", *labels] if labels else [])]
        clean = _positional(self.reference) if self.reference and not self.reference_is_saved else "TRAINING_IMAGES"
        calibration = free_name("calibration.safetensors")
        source = [clean] if self.reference and not self.reference_is_saved else []
        # Without a teacher, a source or labels, adapt has nothing to learn from.
        teacher = self.teacher if labels or source or "none" not in self.teacher else []
        adapt = [
            "adapt",
            *source,
            images,
            *self.model,
            *["--keep-head"] * self.keep_head,
            *teacher,
            *(["--target-labels", *labels] if labels else []),
            *["--add-classes"] * self.add_classes,
        ]
        lines = {
            "check": [checked],
            "fix-input": [checked],
            "check-subfolder": [["check", _positional(step.folder), *self.model, *reference, *self.teacher]],
            "label": [
                [*check, "--labels", self.to_fill] if self.to_fill else [*checked, "--to-label", str(step.labels)]
            ],
            "adapt": [[*adapt, "-o", free_name("adapted.safetensors", ".html")]],
            "calibrate": [
                ["calibrate", clean, *self.model, "--tune", "-o", calibration],
                ["predict", *folders, *self.model, "--calibration", calibration, "-o", free_name("predictions.csv")],
            ],
        }.get(step.kind, [])
        join = subprocess.list2cmdline if os.name == "nt" else shlex.join
        return [join(["unshift", *line]) for line in lines]

    def portable(self) -> "ShellCall":
        paths = {name: _portable(path) for name in ("reference", "labels", "to_fill") if (path := getattr(self, name))}
        flags = {name: [_portable(word) for word in getattr(self, name)] for name in ("images", "model", "teacher")}
        return replace(self, **paths, **flags)  # type: ignore[arg-type]


def portable_commands(call: PythonCall | ShellCall, step: Step) -> list[str]:
    return call.portable().commands(step._replace(folder=_portable(step.folder)))


def free_name(name: str, beside: str = "") -> str:
    """That name, with a number if it is taken in the current folder, or the same name with the suffix `beside` is."""
    first = Path(name)
    paths = (first.with_stem(f"{first.stem}-{number}") if number > 1 else first for number in count(1))
    return str(next(path for path in paths if not path.exists() and not (beside and path.with_suffix(beside).exists())))


def _positional(path: str) -> str:
    return os.path.join(".", path) if path.startswith("-") else path


def _portable(word: str) -> str:
    """For a file that may be passed on: a path from the current folder, or only a name."""
    kind, colon, rest = word.partition(":")
    if colon and not _leaves(word) and _leaves(rest):
        return f"{kind}:{_portable(rest)}"
    if not _leaves(word):
        return word
    path = Path(os.path.abspath(word))
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else path.name


def _leaves(path: str) -> bool:
    """Whether it may lead out of the current folder."""
    return os.path.isabs(path) or ".." in Path(path).parts or path.startswith("~")
