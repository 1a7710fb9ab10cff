"""From a folder's scan to its accuracy: which images the teacher sees, and how labels come in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from unshift.data.imageset import ImageSet
from unshift.data.sampling import even_sample, evenly_spaced
from unshift.drift.outliers import search_outliers
from unshift.drift.reference import Reference
from unshift.drift.sample import FIRST_LOOK, Sample, first_rows
from unshift.evidence.accuracy import Accuracy, Folder, estimate_accuracy
from unshift.evidence.asking import most_telling
from unshift.evidence.belief import Belief, believe
from unshift.evidence.evidence import Evidence
from unshift.evidence.gathering import from_scan, labels_of, with_teacher
from unshift.evidence.outliers import believe_without, blank_frames
from unshift.evidence.reshaping import among, widened
from unshift.evidence.scan import MOST_IMAGES, Scan, Scanner
from unshift.evidence.unknown_group import unknown_group
from unshift.teacher import Teacher
from unshift.teacher.names import Texts

ENOUGH_LABELS = 200  # with so many, a teacher adds only time

_MOST_ASKED = 256  # images of the folder that the teacher sees
_MOST_EXAMPLES = 128  # of the reference
_ASKED_FOR_EACH_CHOSEN = 3


@dataclass(frozen=True)
class Assessment:
    accuracy: Accuracy | None
    belief: Belief  # of the first rows of the scan
    scan: Scan  # the labelled images, and then the rest of the sample
    unaided: Evidence  # of all its rows, without the teacher
    teacher: list[str]
    labelled: int  # images in the folder, but for those that the model has learnt
    outliers: list[int]  # their indices. All of the above leave them out.
    unknown_group: list[int]  # the indices of alike images that fit no class

    def most_telling(self, count: int) -> list[int]:
        """Their indices. A long list needs more images to choose from than the teacher saw."""
        belief = self.belief
        if len(belief.evidence) < min(len(self.scan), _ASKED_FOR_EACH_CHOSEN * count):
            belief = believe(self.unaided, belief.labels)
        return self.scan.indices[most_telling(belief, count)].tolist()


def assess(
    source: Sample,
    sample: Scan,
    known: Mapping[int, int],
    *,
    hurry: bool,
    reference: Reference | None,
    teacher: Teacher | None,
    texts: Texts | None,
    trust_names: bool,
) -> Assessment:
    """`known` has true classes by index. In a `hurry`, the teacher sees enough for an estimate, and not for labels."""
    scanner, images = source.scanner, source.images

    def evidence_of(scan: Scan) -> Evidence:
        return from_scan(scan, images.subset(scan.indices.tolist()), scanner.model, trust_names)

    def taught(shown: Scan) -> Evidence:
        assert teacher is not None
        return with_teacher(
            evidence_of(shown),
            teacher,
            images.subset(shown.indices.tolist()),
            texts,
            _examples(reference),
            for_labels=not hurry,
            pixel_max=scanner.model.preprocessing.pixel_max,
            progress=scanner.progress,
        )

    labelled, others = _split(scanner, images, sample, known)
    asked: Sequence[int] = range(max(_MOST_ASKED // 2, _MOST_ASKED - len(labelled)))
    if hurry:
        asked = (first_rows if source.holds_all(sample) else evenly_spaced)(len(others), FIRST_LOOK)
    others = others[(~torch.isin(torch.arange(len(others)), torch.tensor(asked))).argsort(stable=True)]
    scan = Scan.joined([labelled, others[evidence_of(others).learnt.argsort(stable=True)]])  # the learnt ones last
    unaided, labels = evidence_of(scan), labels_of(scan, known)
    evidence = taught(scan[: len(labelled) + len(asked)]) if teacher else unaided
    blank = blank_frames(scan, reference.baseline.scan if reference else None, scanner.model.classes)
    outliers, evidence = search_outliers(scan, unaided, evidence, known, blank, lambda: taught(scan))
    belief = believe_without(evidence, labels, outliers[: len(evidence)])
    group = unknown_group(evidence, labels, blank[: len(evidence)])
    # Where all of a kind were tried, those that could not be read do not count.
    count = len(labelled) if len(known) <= MOST_IMAGES else len(known)
    folder = Folder(count, len(others) if source.holds_all(sample) else len(images) - len(known))
    parts = outliers.tensor_split([len(labelled)])
    folder = Folder(*(n - n * int(part.sum()) // max(len(part), 1) for n, part in zip(folder, parts, strict=True)))
    accuracy = estimate_accuracy(belief, belief.evidence.logits.argmax(1), None if evidence.learnt.any() else folder)
    return Assessment(
        accuracy,
        belief,
        scan[~outliers],
        widened(*among(unaided, labels, ~outliers)),
        teacher.names if teacher else [],
        folder.labelled - int((unaided.learnt & ~outliers)[: len(labelled)].sum()),
        sorted(scan.indices[outliers].tolist()),
        sorted(scan.indices[: len(group)][group].tolist()),
    )


def _examples(reference: Reference | None) -> ImageSet | None:
    """Some of its images, with their true classes or else the model's answers."""
    if reference is None or (images := reference.images) is None:
        return None
    if images.labels is None:
        images = replace(images, labels=reference.baseline.scan.logits.argmax(1).numpy())
    return images.subset(even_sample(len(images), _MOST_EXAMPLES, images.labels))


def _split(scanner: Scanner, images: ImageSet, sample: Scan, known: Mapping[int, int]) -> tuple[Scan, Scan]:
    """The labelled images, which are read if the sample lacks them, and the sample's others."""
    indices = torch.tensor(list(known), dtype=torch.int64)
    others = sample[~torch.isin(sample.indices, indices)]
    if len(indices) > MOST_IMAGES and len(others) > len(sample) // 2:
        indices = indices[images.subset(indices.tolist()).sample(MOST_IMAGES)]
    labelled = sample[torch.isin(sample.indices, indices)]
    missing = indices[~torch.isin(indices, sample.indices)]
    if len(images) > MOST_IMAGES >= len(indices) and len(missing):
        labelled = Scan.joined([labelled, scanner.read(images, missing.tolist())])
    return labelled, others
