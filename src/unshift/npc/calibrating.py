"""Calibrate a model on clean images."""

import warnings
from collections.abc import Sequence

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from unshift.data.batches import Images, image_batches
from unshift.data.loading import OnSkip
from unshift.data.preprocessing import Preprocessing
from unshift.data.sources import ImageSources
from unshift.distributed import all_gather
from unshift.errors import UnshiftError
from unshift.models.model import Model, module_of
from unshift.npc.calibration import Calibration
from unshift.npc.default_strength import with_default_strengths
from unshift.npc.fingerprint import fingerprint
from unshift.npc.inputs import input_batches
from unshift.npc.observer import Observations, Observer
from unshift.npc.record import Origin
from unshift.npc.shift_score import fit_detector
from unshift.progress import progress_bar

PerChannel = float | Sequence[float] | Tensor


def calibrate(
    model: nn.Module,
    images: Images | ImageSources,
    *,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    quantiles: int | None = 64,
    batch_size: int = 32,
    preprocessing: Preprocessing | None = None,
    model_name: str | None = None,
    distributed: bool = False,
    progress: bool = False,
    workers: int | None = None,
    on_skip: OnSkip | None = None,
) -> Calibration:
    """Record the distribution of each of the model's activations on clean images, which are read once.

    These are the targets of "Non-Parametric Domain Adaptation Layer" (Eq. 8). Default strengths are measured too.

    Args:
        model: a Model, whose preprocessing, class names and task are recorded; or an eager module.
        images: a tensor, a Dataset or an iterable of batches as the model takes them, with or without labels. With a
            Model, also a folder, paths or PIL images.
        mean, std: how a bare module's pixels in 0..1 were normalised. `tune` needs them.
        quantiles: the points kept of each channel's distribution. None keeps every order statistic.
        batch_size: the images in a pass.
        preprocessing: another calibration's, in place of `mean` and `std`.
        model_name: recorded for `unshift inspect`. Default: the Model's.
        distributed: in a torch.distributed job, share a folder between the processes, or take each one's own shard
            of tensors. All get the merged result.
        workers: threads that decode files.
        on_skip: called with the index and the error of each unreadable file, in place of a warning.

    Returns:
        A Calibration, for `NPC`, `tune` and `load`.

    Example:
        >>> unshift.calibrate(model, "train/").save("calibration.safetensors")
    """
    if quantiles is not None and quantiles < 2:
        raise UnshiftError(f"Calibration needs at least 2 quantiles, not {quantiles}.")
    if (mean is None) != (std is None):
        raise UnshiftError("Give both mean and std, or neither.")
    if isinstance(model, Model) and mean is None:
        preprocessing = preprocessing or model.preprocessing
    observer, seen = Observer(module_of(model), quantiles), Observations()
    count, batches = input_batches(model, images, batch_size, workers=workers, on_skip=on_skip, shared=distributed)
    with progress_bar("Calibrating", count, show=progress) as advance:
        for batch in batches:
            require_model_input(batch)
            if preprocessing is None and mean is not None and std is not None:
                preprocessing = _preprocessing(mean, std, batch)
            seen.merge(observer.observe(batch))
            advance(len(batch))
    if distributed:
        shards, seen = all_gather((seen, preprocessing)), Observations()
        for shard, known in shards:
            seen.merge(shard)
            preprocessing = preprocessing or known
    return _finish(model, seen, preprocessing, model_name, batch_size)


def require_model_input(batch: Tensor) -> None:
    if not batch.is_floating_point():
        raise UnshiftError(f"The images are {batch.dtype}; pass them as the model takes them, as normalised floats.")


def _finish(
    model: nn.Module, seen: Observations, preprocessing: Preprocessing | None, name: str | None, batch_size: int
) -> Calibration:
    if not seen.images:
        raise UnshiftError(f"There are no images {'free of NaN and infinity ' * bool(seen.unusable)}to calibrate on.")
    if seen.unusable:
        warnings.warn(f"Calibration left out {seen.unusable} images that hold NaN or infinity.", stacklevel=3)
    targets = seen.targets()
    if not targets:
        raise UnshiftError("The model has no site to correct: it calls no activation function on maps or tokens.")
    for site, found in targets.items():
        if not found.channel.isfinite().all():
            raise UnshiftError(f"The model gives NaN or infinity at {site}; check its weights and precision.")
    described = model if isinstance(model, Model) else None
    origin = Origin(
        model=name or (described.name if described else None),
        weights=fingerprint(module_of(model)),
        images=seen.images,
        image_shape=seen.image_shape,  # type: ignore[arg-type]
        preprocessing=preprocessing,
        other_calls=tuple(call for call in seen.calls if call not in targets),
        short_sides=(min(seen.short_sides), max(seen.short_sides)),
        classes=tuple(described.classes) if described and described.classes else None,
        task=str(described.task) if described and described.task != "none" else None,  # type: ignore[arg-type]
    )
    calibration = Calibration(origin, targets, fit_detector(torch.stack(list(seen.statistics.values()))))
    return with_default_strengths(model, calibration, list(image_batches(seen.sample.values(), batch_size)))


def _preprocessing(mean: PerChannel, std: PerChannel, batch: Tensor) -> Preprocessing:
    _, channels, height, width = batch.shape
    try:
        means, stds = (torch.as_tensor(given, dtype=torch.float64).flatten().expand(channels) for given in (mean, std))
        return Preprocessing(size=(height, width), mean=tuple(means.tolist()), std=tuple(stds.tolist()))
    except (RuntimeError, ValidationError) as error:
        raise UnshiftError(
            f"mean and std need one finite number, or one for each of the {channels} channels, and std must be "
            f"positive; they are {mean} and {std}."
        ) from error
