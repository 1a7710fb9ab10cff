"""The slow step before the first round: reading the images that may be asked about, with the model and the teacher."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unshift.data.imageset import ImageSet
from unshift.data.labels import match_labels
from unshift.data.loading import OnSkip
from unshift.data.sampling import even_sample
from unshift.errors import UnshiftError
from unshift.evidence.batch_norm import batch_norms, pool_batch_norm
from unshift.evidence.domain import FEWEST_TO_ADAPT, read_domain
from unshift.evidence.evidence import Evidence
from unshift.evidence.gathering import class_texts, from_scan, with_pooling, with_teacher
from unshift.evidence.outliers import blank_frames
from unshift.evidence.scan import MOST_IMAGES, Scan, Scanner
from unshift.models.loading import count_outputs
from unshift.models.model import Model
from unshift.models.network import own_copy
from unshift.modules import placement
from unshift.teacher import DEFAULT_TEACHER, Teacher, TeacherSpec, load_teacher
from unshift.training import seeded

_EXAMPLES, _EXAMPLES_A_CLASS = 96, 3


@dataclass(frozen=True)
class Pool:
    scan: Scan
    evidence: Evidence
    blank: Tensor
    examples: ImageSet | None  # of the reference, with the model's outputs as labels


@torch.no_grad()
def read_pool(
    model: Model,
    images: ImageSet,
    labelled: Collection[int],
    *,
    reference: ImageSet | None,
    teacher: TeacherSpec,
    batch_size: int,
    on_skip: OnSkip,
    progress: bool,
) -> Pool:
    """An even sample of a large folder, together with its `labelled` images."""
    scanner, preprocessing = Scanner(model, on_skip, batch_size, progress), model.preprocessing
    examples = None if reference is None else _examples(model, reference, on_skip)
    target = read_domain(
        images.remembering_keys(), preprocessing, most=MOST_IMAGES, keep=[*labelled], on_skip=on_skip, progress=progress
    )
    if len(target) < FEWEST_TO_ADAPT:
        raise UnshiftError(f"Labelling needs at least {FEWEST_TO_ADAPT} images, and {images.name} has {len(target)}.")
    scan = scanner.scan(target := replace(target, layout=scanner.layout))
    evidence, device = from_scan(scan, target.images, model), placement(model.module)[0]
    if batch_norms(model):
        with seeded(0, device=device):
            plain = own_copy(scanner.network)
            evidence = with_pooling(evidence, plain, pool_batch_norm(plain, target), target, progress)
    if chosen := _teacher(teacher, device):
        texts, pixel_max = class_texts(model, None), preprocessing.pixel_max
        evidence = with_teacher(
            evidence, chosen, target.images, texts, examples, pixel_max=pixel_max, progress=progress
        )
    return Pool(scan, evidence, blank_frames(scan, None, model.classes), examples)


def _teacher(spec: TeacherSpec, device: torch.device) -> Teacher | None:
    """By default without the encoder that reads text: it takes three times as long, and labels soon replace names."""
    try:
        return load_teacher(DEFAULT_TEACHER[1] if spec == "auto" else spec, device)
    except UnshiftError as error:
        if spec != "auto":
            raise
        warnings.warn(f"{error} Going on without it.", stacklevel=2)
        return None


def _examples(model: Model, reference: ImageSet, on_skip: OnSkip) -> ImageSet | None:
    """A few readable images of each class."""
    outputs = count_outputs(model)
    try:
        with warnings.catch_warnings(action="ignore"):  # an assumed order is refused below
            matched = match_labels(reference, model.classes, outputs)
    except UnshiftError:
        matched = reference.unlabelled()
    if matched.labels is None:
        warnings.warn(f"{reference.name} has no folders of the model's classes, so it gives no examples.", stacklevel=2)
        return None
    if not all(name.isdecimal() for name in matched.assumed_classes or ()):
        raise UnshiftError("The model has no class names; give them in the order of its outputs with --classes.")
    few = matched.subset(even_sample(len(matched), max(_EXAMPLES, _EXAMPLES_A_CLASS * outputs), matched.labels))
    return read_domain(few, model.preprocessing, on_skip=on_skip).images
