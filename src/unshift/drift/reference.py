"""The images that a folder is compared with, and the file that stands in for them."""

import hashlib
import os
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from pydantic import BaseModel, NonNegativeFloat, PositiveInt, ValidationError

from unshift.data.imageset import ImageSet
from unshift.data.labels import match_labels
from unshift.data.preprocessing import Preprocessing
from unshift.data.sources import ImageSources, open_images
from unshift.drift.comparison import FEWEST_DISTINCT, Baseline, strata_of
from unshift.drift.sample import Sample
from unshift.errors import UnshiftError
from unshift.evidence.graph import kappa
from unshift.evidence.rules import RULES
from unshift.evidence.scan import FEWEST_IMAGES, MOST_IMAGES, Scan, Scanner
from unshift.files import PathLike
from unshift.models.loading import count_outputs
from unshift.models.model import Model
from unshift.npc.fingerprint import fingerprint, same_values
from unshift.npc.record import Fingerprint, Share
from unshift.tensorfile import FileFormat

FORMAT = FileFormat("reference", version=1, max_bytes=2**28)

_STORED = ("features", "logits", "statistics", "traits")  # nothing that shows a picture


class Record(BaseModel):
    name: str
    count: PositiveInt
    files: list[str]  # of the rows
    accuracy: Share | None  # where class folders gave labels
    variances: tuple[NonNegativeFloat, NonNegativeFloat] | None
    mix: list[Share]
    model: str
    weights: Fingerprint
    preprocessing: Preprocessing


@dataclass(frozen=True)
class Reference:
    record: Record
    baseline: Baseline
    images: ImageSet | None  # of the rows, with the model's outputs as labels if any; None if it came from a file
    other_classes: bool = False  # whether its subfolders are something else than the model's classes
    is_whole: bool = True  # or else it is a first look

    @cached_property
    def digest(self) -> str:
        """The same for its images and for its file, on any device."""
        brightness = round(self.baseline.scan.traits[:, 0].double().mean().item(), 3)
        return hashlib.sha256(repr((self.record.files, brightness)).encode()).hexdigest()[:16]

    def save(self, path: PathLike) -> None:
        tensors = {name: getattr(self.baseline.scan, name) for name in _STORED}
        FORMAT.write(path, tensors, self.record.model_dump(mode="json"))


def is_saved(reference: object) -> bool:
    if not isinstance(reference, str | os.PathLike):
        return False
    path = Path(reference)
    return path.suffix == ".safetensors" or (path.is_file() and FORMAT.output.recognises(path))


class ReferenceSource:
    """A saved reference, or images that are read only as far as is asked."""

    def __init__(self, scanner: Scanner, given: ImageSources) -> None:
        self._sample = None
        if isinstance(given, str | os.PathLike) and is_saved(given):
            self.whole = _load(scanner, given)
        else:
            self._sample = Sample(scanner, open_images(given, split="train"))

    @cached_property
    def whole(self) -> Reference:
        sample = self._sample
        assert sample is not None
        return _read(sample, scan := sample.whole(), Baseline.of(scan, sample.scanner.model.task))

    def first_look(self, count: int) -> Reference:
        if (sample := self._sample) is not None:
            scan = sample.first_look(count)
            if not sample.is_whole and (baseline := Baseline.of(scan, sample.scanner.model.task)).variances:
                return replace(_read(sample, scan, baseline), is_whole=False)
        return self.whole


def _read(sample: Sample, scan: Scan, baseline: Baseline) -> Reference:
    model, images = sample.scanner.model, sample.images
    if len(baseline.scan) < FEWEST_DISTINCT:
        raise UnshiftError(
            f"The reference {images.name} holds copies of only {len(baseline.scan)} different images; "
            f"give at least {FEWEST_IMAGES} that differ."
        )
    in_subfolders = images.labels is not None
    images, accuracy = _labelled(model, images, scan)
    rows = baseline.scan.indices.tolist()
    record = Record(
        name="the reference" if images.files and images.root is None else printable(images.name),
        count=len(images),
        files=[printable(images.files[index]) if images.files else str(index) for index in rows],
        accuracy=accuracy,
        variances=baseline.variances,
        mix=baseline.mix.tolist(),
        model=model.title,
        weights=fingerprint(model.module),
        preprocessing=model.preprocessing,
    )
    return Reference(record, baseline, images.subset(rows), in_subfolders and accuracy is None)


def _load(scanner: Scanner, path: PathLike) -> Reference:
    tensors, stored = FORMAT.read(path)
    try:
        record = Record.model_validate(stored)
    except ValidationError as error:
        raise FORMAT.damaged(path, "its record is not valid") from error
    model, again = scanner.model, "make it again from its images, with --save-reference"
    if not same_values(record.weights, fingerprint(model.module)):
        raise UnshiftError(f"The reference {path} was made for other weights, those of {record.model}; {again}.")
    then, now = (each.model_dump(exclude={"pixel_max"}) for each in (record.preprocessing, model.preprocessing))
    if name := next((name for name in now if now[name] != then[name]), None):
        raise UnshiftError(
            f"The reference {path} was made with the {name} {then[name]}, and the model now has {now[name]}; "
            f"give the model the same options, or {again}."
        )
    count, example = len(record.files), scanner.example()
    whole = FEWEST_DISTINCT <= count <= MOST_IMAGES and all(
        name in tensors and tensors[name].shape == (count, getattr(example, name).shape[1]) for name in _STORED
    )
    if (
        not whole
        or len(record.mix) != example.logits.shape[1]
        or not all(tensors[name].isfinite().all() for name in _STORED)
    ):
        raise FORMAT.damaged(path, "its tensors do not fit its record")
    stored = {name: tensors[name].float() for name in _STORED}
    scan = Scan(indices=torch.arange(count), thumbnails=torch.zeros(count, 0), **stored)
    baseline = Baseline(scan, record.variances, torch.tensor(record.mix), strata_of(scan, model.task))
    return Reference(record, baseline, None)


def _labelled(model: Model, images: ImageSet, scan: Scan) -> tuple[ImageSet, float | None]:
    """The images with the model's outputs as labels, and its accuracy. Subfolders may also be days or cameras."""
    if images.labels is None or model.task in ("multilabel", "none"):
        return images.unlabelled(), None
    classes = count_outputs(model)
    try:
        with warnings.catch_warnings(action="ignore"):  # an assumed order is tested below
            matched = match_labels(images, model.classes, classes)
    except UnshiftError:
        return images.unlabelled(), None
    labels, answers = torch.as_tensor(matched.labels)[scan.indices], model.task.decide(scan.logits)
    right = (answers == labels).float()
    if model.classes is None:
        each_class = all(right[labels == label].mean() > 0.5 for label in labels.unique())
        if not each_class or kappa(answers, labels, classes) < RULES.folders_are_classes:
            return images.unlabelled(), None
    return matched, right.mean().item()


def printable(name: str) -> str:
    """A file name need not be valid Unicode."""
    return name.encode(errors="backslashreplace").decode()
