"""`check`: has the input changed, what does that cost, and what should be done?"""

import datetime
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch

from unshift.data.label_sources import declared_classes
from unshift.data.label_table import LabelTable
from unshift.data.loading import OnSkip
from unshift.data.sources import ImageSources, Labels, open_images, read_labels
from unshift.devices import resolve_device
from unshift.distributed import from_main, require_same, sharing
from unshift.drift.advice import PythonCall
from unshift.drift.assessment import ENOUGH_LABELS, Assessment, assess
from unshift.drift.explanation import explained
from unshift.drift.findings import Findings
from unshift.drift.history import History
from unshift.drift.judgement import Judgement, judge
from unshift.drift.no_model import stand_in
from unshift.drift.reference import FORMAT, ReferenceSource
from unshift.drift.result import CheckResult, require_one_label
from unshift.drift.sample import Sample
from unshift.drift.subfolders import find_subfolders
from unshift.errors import UnshiftError, warn_of_skip
from unshift.evidence.gathering import class_texts, true_classes
from unshift.evidence.scan import Scanner, require_enough
from unshift.files import PathLike, check_writable
from unshift.models.model import Model
from unshift.modules import placement
from unshift.teacher import TeacherSpec, load_teacher


def check(
    model: Model | None,
    images: ImageSources,
    *,
    reference: ImageSources | None = None,
    labels: Labels | None = None,
    teacher: TeacherSpec = "auto",
    descriptions: Mapping[str, str] | None = None,
    trust_names: bool = False,
    history: PathLike | None = None,
    date: datetime.date | None = None,
    batch_size: int | None = None,
    distributed: bool = False,
    on_skip: OnSkip | None = None,
    progress: bool = False,
) -> CheckResult:
    """Say whether the images have drifted from the reference, how accurate the model is on them, and what to do.

    The verdict comes from two-sample tests (Gretton et al. 2012) on the model's features, its confidence and image
    statistics. The accuracy comes from any labels, and from a frozen teacher if it knows the classes by their names.

    Args:
        model: From `unshift.load`. It is checked without its calibration, on its own device. One that is no
            classifier gets the verdict alone. With None, the teacher's small encoder stands in for it.
        images: A folder, several folders, or a list of paths or PIL images: at least 20. Subfolders are judged one by
            one as well as together, and are never read as labels.
        reference: Images like those that the model was trained on, or the file that `save_reference` made of them.
        labels: A CSV, or a mapping from file to class name, for some of the images.
        teacher: A Hugging Face id or folder, a list of them, or None for the verdict alone. "auto" downloads SigLIP and
            DINOv2 once (0.9 GB).
        descriptions: What a class looks like, by its name, for names that are codes.
        trust_names: You vouch that the class names are right, and in the order of the outputs.
        history: A file to which this run is added. The verdict then rests on the earlier runs too.
        date: Of this run in the history. Default: today.
        batch_size: Images in each pass through the model. Default: 16, and more on a GPU.
        distributed: Share the images between the processes of a torch.distributed job. Each gets the result, and
            rank 0 writes the history.
        on_skip: Is given the index and the error of each unreadable file. Default: a warning.
        progress: Show bars on stderr.

    Returns:
        A result with `.drifted`, `.groups`, `.accuracy`, `.outliers`, `.unknown_group`, `.to_label(count)`,
        `.save_to_label(path, count)`, `.to_dict()`, `.save(path)` and `.save_reference(path)`. It prints as a
        verdict.

    Example:
        >>> result = unshift.check(model, "this_week/", reference="train/")
        >>> print(result)
        >>> result.save("check.html")
    """
    if reference is None and (history is not None or model is None or getattr(model, "task", None) == "none"):
        needing = "A history" if history is not None else "Without a classifier, a check"
        raise UnshiftError(f"{needing} needs a reference; give images like those of training as --reference.")
    scanner = _scanner(model, teacher, on_skip, batch_size, progress)
    plain, opened = scanner.model, open_images(images).unlabelled().remembering_keys()
    require_enough(opened.name, len(opened))
    past = None if history is None else History(history, plain, date)
    names: dict[int, str] = {}
    if labels is not None:
        require_one_label(plain.task)
        names = read_labels(opened, labels, plain.classes)
    added = declared_classes(labels, names.values(), plain.classes)
    known, texts = true_classes(plain, opened, names, added), class_texts(plain, descriptions)

    device = placement(plain.module)[0]
    one_label = plain.task in ("multiclass", "binary")
    with _without_gradients(device), sharing(distributed):
        if distributed:
            require_same("images", opened.files or len(opened))
        source = None if reference is None else ReferenceSource(scanner, reference)
        wants_teacher = one_label and len(known) < min(ENOUGH_LABELS, len(opened))
        chosen = cache(lambda: load_teacher(teacher, device) if wants_teacher else None)
        chosen()  # a wrong name is refused before the long work
        sample, subfolders = Sample(scanner, opened), find_subfolders(opened, images) if source else []

        @cache
        @_without_gradients(device)
        def look(hurry: bool) -> tuple[Judgement, Assessment | None]:
            found = judge(sample, subfolders, source, hurry and past is None)
            asking: dict[str, Any] = {"teacher": chosen(), "texts": texts, "trust_names": trust_names, "hurry": hurry}
            return found, assess(sample, found.scan, known, reference=found.reference, **asking) if one_label else None

        found, assessment = look(not known)
        if assessment and (assessment.outliers or assessment.unknown_group):  # the user needs to see them all
            found, assessment = look(False)
        scan, _, parts, usual, comparison = found
        whole, fix = explained(found, scanner, opened, assessment.outliers if assessment else [])
        runs = None
        if past and usual:
            whole, parts, runs = from_main(partial(past.add, whole, parts, usual))

    chosen.cache_clear()  # the result is not to hold a gigabyte
    calibrated, fix = model is not None and model is not plain, fix if whole.drifted else None
    findings = Findings(plain, calibrated, sample.images, scan, usual, comparison, whole, parts, runs, fix, assessment)
    table = (
        labels.path if isinstance(labels, LabelTable) and not (labels.file_column or labels.label_column) else labels
    )
    has_source, keep_head = bool(usual and usual.images), bool(usual and usual.other_classes)
    call = PythonCall(
        _path(images),
        _path(reference) if has_source else None,
        _path(table),
        bool(names),
        has_source,
        keep_head,
        trust_names,
        bool(added),
    )
    return CheckResult(findings, call, names, source, lambda: look(False)[1])


def save_reference(
    model: Model | None,
    images: ImageSources,
    path: PathLike,
    *,
    teacher: TeacherSpec = "auto",
    batch_size: int | None = None,
    on_skip: OnSkip | None = None,
    progress: bool = False,
) -> None:
    """Write a file that `check` takes as `reference` in place of these images, for this model. It holds no pictures.

    Args:
        model: From `unshift.load`, or None for checks without a model.
        images: Like those that the model was trained on.
        path: Where to write it, as safetensors.
        teacher: What stands in for the model, if there is none.
        batch_size, on_skip, progress: As in `check`.

    Example:
        >>> unshift.save_reference(model, "train/", "reference.safetensors")
    """
    check_writable(path, FORMAT.output)
    with torch.no_grad():
        ReferenceSource(_scanner(model, teacher, on_skip, batch_size, progress), images).whole.save(path)


def _scanner(
    model: Model | None, teacher: TeacherSpec, on_skip: OnSkip | None, batch_size: int | None, progress: bool
) -> Scanner:
    if model is None:
        model = stand_in(teacher, resolve_device("auto"))
    if not isinstance(model, Model):
        raise UnshiftError("check needs to know how to prepare images: pass unshift.load(module, size=, mean=, std=).")
    if batch_size is not None and batch_size < 1:
        raise UnshiftError(f"The batch size must be 1 or more, not {batch_size}.")
    return Scanner(model, on_skip or warn_of_skip, batch_size, progress)


@contextmanager
def _without_gradients(device: torch.device) -> Iterator[None]:
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


def _path(given: object) -> str | None:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else None
