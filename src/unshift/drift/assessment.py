"""From a folder's reading to its accuracy: which images the teacher sees, and how labels come in."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch

from unshift.data.imageset import ImageSet
from unshift.data.labels import match_labels, with_labels
from unshift.drift import estimate
from unshift.drift.duplicates import find_groups, guessed_variances
from unshift.drift.opinion import MOST_ASKED, Opinion, ask_teacher
from unshift.drift.reading import MOST_IMAGES, Reader, Reading
from unshift.drift.reference import Reference
from unshift.errors import UnshiftError
from unshift.models.loading import count_outputs
from unshift.models.model import Model
from unshift.teacher import Accuracy, Teacher

ENOUGH_LABELS = 200  # with so many, a teacher adds only time


@dataclass(frozen=True)
class Assessment:
    accuracy: Accuracy | None
    reading: Reading  # the images that it rests on
    opinion: Opinion | None  # of those
    teacher: list[str]
    labelled: int
    right: int  # of the labelled images that were read, and their number
    checked: int


def true_classes(model: Model, images: ImageSet, names: Mapping[int, str]) -> dict[int, int]:
    """The model's output for each labelled image, by its index."""
    labelled = with_labels(images.subset(list(names)), list(names.values()))
    matched = match_labels(labelled, model.classes, count_outputs(model))
    if matched.assumed_classes and not all(name.isdecimal() for name in matched.assumed_classes):
        raise UnshiftError(
            "The model has no class names, and a few labels cannot show their order; "
            "give its classes in the order of its outputs with --classes (classes= in Python)."
        )
    assert matched.labels is not None
    return dict(zip(names, matched.labels.tolist(), strict=True))


def assess(
    reader: Reader,
    images: ImageSet,
    sample: Reading,
    known: Mapping[int, int],
    *,
    reference: Reference | None,
    drifted: bool | None,
    teacher: Teacher | None,
    texts: list[str] | None,
) -> Assessment:
    """`known` has true classes by index."""
    task = reader.model.task
    labelled, others = _split(reader, images, sample, known)
    if teacher:
        others = others[: max(MOST_ASKED // 2, MOST_ASKED - len(labelled))]
    reading = Reading.joined([labelled, others])
    groups = reference.baseline.groups(reading) if reference else find_groups(reading, guessed_variances(reading))

    opinion = accuracy = None
    if teacher:
        examples = None
        if reference and reference.images:
            given, answers = reference.images.labels, task.decide(reference.baseline.reading.logits)
            examples = reference.images, answers if given is None else torch.from_numpy(given)
        pixel_max = reader.model.preprocessing.pixel_max
        opinion = ask_teacher(
            teacher, images, reading, task, texts, examples, pixel_max=pixel_max, progress=reader.progress
        )
        accuracy = estimate.from_teacher(reading, task, opinion, groups, drifted)

    truths = [known[index] for index in labelled.indices.tolist()]
    # Where all of a kind were tried, those that could not be read do not count.
    count = len(truths) if len(known) <= MOST_IMAGES else len(known)
    rest = len(images) - len(known)
    if len(images) <= MOST_IMAGES:
        rest = sum(index not in known for index in sample.indices.tolist())
    if truths:
        accuracy = estimate.with_labels(
            reading,
            task,
            dict(enumerate(truths)),
            groups,
            labelled=count,
            unlabelled=rest,
            opinion=opinion,
            before=accuracy,
        )
    right = sum(answer == truth for answer, truth in zip(task.decide(labelled.logits).tolist(), truths, strict=True))
    return Assessment(accuracy, reading, opinion, teacher.names if teacher else [], count, right, len(truths))


def _split(reader: Reader, images: ImageSet, sample: Reading, known: Mapping[int, int]) -> tuple[Reading, Reading]:
    """The labelled images, which are read if the sample lacks them, and the sample's others."""
    indices = torch.tensor(list(known), dtype=torch.int64)
    others = sample[~torch.isin(sample.indices, indices)]
    if len(indices) > MOST_IMAGES and len(others) > len(sample) // 2:
        indices = indices[images.subset(indices.tolist()).sample(MOST_IMAGES)]
    labelled = sample[torch.isin(sample.indices, indices)]
    missing = indices[~torch.isin(indices, sample.indices)]
    if len(images) > MOST_IMAGES >= len(indices) and len(missing):
        labelled = Reading.joined([labelled, reader.read(images, missing.tolist())])
    return labelled, others
