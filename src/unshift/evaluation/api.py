"""`unshift.evaluate`"""

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np
from torch import Tensor, nn

from unshift.data.datasets import BENCHMARKS, CorruptedSet, find_corrupted, open_benchmark
from unshift.data.imageset import ImageSet
from unshift.data.label_sources import is_sheet
from unshift.data.loading import OnSkip
from unshift.data.sources import ImageSources, Labels, is_image_source, name_and_folder, open_images
from unshift.errors import UnshiftError
from unshift.evaluation.comparison import Protocol, compare
from unshift.evaluation.methods import DEFAULT_METHODS, Methods
from unshift.evaluation.result import Evaluation
from unshift.evaluation.rivals import further_classes, named
from unshift.evaluation.runner import Execution
from unshift.evaluation.selection import Corruptions, generate, labelled_for
from unshift.evaluation.tensors import LabelledImages, model_for, spooled
from unshift.files import PathLike
from unshift.models.model import Model
from unshift.modules import require_eager
from unshift.npc import Calibration
from unshift.npc.calibrated import calibration_of
from unshift.npc.corrected import for_model

_TEST_PARTS = 75  # 15 corruptions at five severities
_LEAST_SAMPLE = 10
_NO_SAMPLE = (
    "Most of these images were chosen for labelling because they are telling or hard, so the figures are theirs alone; "
    "check estimates the whole folder's accuracy from them."
)


def evaluate(
    model: nn.Module | Sequence[Model],
    images: ImageSources | CorruptedSet | LabelledImages,
    calibration: Calibration | None = None,
    *,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    methods: Methods = DEFAULT_METHODS,
    corruptions: Corruptions = "test",
    severities: Sequence[int] | None = None,
    suite: str | None = None,
    order: str = "sorted",
    limit: int | None = None,
    sample: int | Literal["all"] | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    resume: PathLike | None = None,
    progress: bool = False,
    labels: Labels | None = None,
    download: bool = False,
    strength: float | None = None,
    prior: float | None = None,
    force: bool = False,
    workers: int | None = None,
    distributed: bool = False,
    on_skip: OnSkip | None = None,
) -> Evaluation:
    """Score the plain model and each method on the same labelled images, as given and under corruption.

    Args:
        model: a `Model` or a module. It runs on its own device, and is left unchanged. Or a list of `Model`s, to
            compare the others with the first; no method is then tried unless `methods` names it.
        images: `(images, labels)` as the model takes them, or a Dataset or iterable of such pairs. With a `Model`,
            also a folder, a list of paths or PIL images, a data set's name, or a corrupted set's name or path.
        calibration: for "npc". Default: the one that the `Model` carries.
        mean, std: how tensors' pixels in 0..1 were normalised. Default: as the `Model` or the calibration records.
        methods: names from "npc", "paper-npc", "bn-adapt" and "tent", or your own modules by name. The plain model is
            always there. A module with `reset()` is taken to keep state, and is reset before each stream.
        corruptions: "test" for the 15 that benchmarks score, "all", "none", or names.
        severities: from 1 to 5. Default: all.
        suite: whose constants the corruptions use: "imagenet", "cifar10" or "mnist". Default: by image size.
        order: "sorted" makes a stream of each corruption and severity; "mixed" shuffles them into one.
        limit: use at most this many of the images.
        sample: use this many images for each corruption and severity, other ones each time, or "all". Default: all,
            but a small sample of your own files if `corruptions`, `severities` and `limit` are left as they are.
        batch_size: default 64 for the imagenet suite and otherwise 200, as in Tent's paper.
        seed: fixes the corruptions, the samples and the order.
        resume: a file in which the run keeps its place. The same call continues from it, and deletes it at the end.
        progress: show a bar on stderr.
        labels: a table, a mapping from file to class name, or a name for each image. Default: the class folders.
        download: fetch a named data set that is absent.
        strength: one strength for every site of "npc", used in full.
        prior: of "bn-adapt". Default: the NP-C paper's for the suite.
        force: give "npc" its full correction. By default it checks each stream first, as `predict` checks a folder.
        workers: threads that prepare images.
        distributed: share the work between the processes of the torch.distributed job. Each gets the result.
        on_skip: called with the index and the error of each unreadable file.

    Returns:
        An `Evaluation`. Print it for the verdict and the findings, or `.save()` it as .html or .json.

    Example:
        result = unshift.evaluate(unshift.load("model.safetensors"), "this_week/", corruptions="none")
        print(result.verdict, result.clean["tent"].balanced)

    Paper: the corruptions and mCE are from Hendrycks and Dietterich, "Benchmarking neural network robustness to common
    corruptions and perturbations", ICLR 2019.
    """
    models = {}
    if isinstance(model, Sequence):
        models, model = named(model), model[0]
    if len(models) > 1 and methods is DEFAULT_METHODS:
        methods = ()
    require_eager(model)
    calibration = calibration_of(model) if calibration is None else for_model(model, calibration)
    count = None if sample == "all" else sample
    protocol = Protocol(methods, corruptions, severities, order, limit, count, batch_size, strength, prior, seed, force)
    protocol = replace(protocol, models=models if len(models) > 1 else {})
    execution = Execution(resume, workers, distributed, on_skip, progress)

    if not (isinstance(images, CorruptedSet) or is_image_source(images)):
        if labels is not None and not isinstance(images, Tensor | np.ndarray):
            raise UnshiftError("These images bring their own labels; `labels` goes with files, or with one tensor.")
        known = model.preprocessing if isinstance(model, Model) else getattr(calibration, "preprocessing", None)
        pairs: Any = images if labels is None else (images, labels)
        with spooled(pairs, known, mean, std, limit, seed) as (given, preprocessing):
            model, given = model_for(model, given, preprocessing)
            data = generate(given, preprocessing, suite=suite, seed=seed)
            return compare(model, data, calibration, replace(protocol, tensors=True), execution)

    if not isinstance(model, Model):
        raise UnshiftError("Image files need a Model, which knows how to prepare them: unshift.load(module, size=...).")
    if mean is not None or std is not None:
        raise UnshiftError("Image files are prepared as the Model says; give the mean and std to unshift.load.")
    source = _open(images, labels, model, download)
    if isinstance(source, ImageSet) and (added := further_classes(model, models.values(), source, labels)):
        model, protocol = model.replace(classes=[*(model.classes or ()), *added]), replace(protocol, added=len(added))
    if is_sheet(labels):
        warnings.warn(_NO_SAMPLE, stacklevel=2)
    data = labelled_for(source, model.plain, suite=suite, seed=seed)
    folder = None if labels is None else open_images(cast("ImageSources", images))

    # A folder's owner asks about those images first, and should not wait 76 times as long for the answer.
    if sample is None and isinstance(corruptions, str) and (corruptions, severities, limit) == ("test", None, None):
        few = max(_LEAST_SAMPLE, math.ceil(len(data.clean or ()) / _TEST_PARTS))
        if source is not images and isinstance(source, ImageSet) and source.files and few < len(source):
            result = compare(model, data, calibration, replace(protocol, sample=few), execution, folder)
            return replace(result, notes=[*result.notes, _sample_note(few)])
    return compare(model, data, calibration, protocol, execution, folder)


def _open(images: Any, labels: Labels | None, model: Model, download: bool) -> ImageSet | CorruptedSet:
    stored = images if isinstance(images, CorruptedSet) else None
    if isinstance(images, str | os.PathLike):
        name, folder = name_and_folder(os.fspath(images))
        if os.path.exists(images):
            stored = find_corrupted(images)
        elif name in BENCHMARKS:
            stored = open_benchmark(name, folder, download=download, progress=True)
    if stored is None:
        multilabel = model.task == "multilabel"
        return open_images(images, labels=labels, multilabel=multilabel, classes=model.classes, download=download)
    if labels is not None:
        raise UnshiftError(f"The corrupted set {stored.name} has its own labels; leave out the label file.")
    return stored


def _sample_note(count: int) -> str:
    return (
        f"Each corruption and severity was tried on {count} of the images, as a first look; "
        "--sample all uses every image, and --corruption none leaves the corruptions out."
    )
