"""Calibrate a model on clean images."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from pydantic import ValidationError
from torch import Tensor, nn

from unshift.data.batches import Images, count_images, image_batches
from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError
from unshift.npc.calibration import Calibration
from unshift.npc.caution import with_cautious_strengths
from unshift.npc.detector import fit_detector
from unshift.npc.fingerprint import fingerprint
from unshift.npc.observer import Observations, Observer
from unshift.npc.record import Origin
from unshift.progress import progress_bar

PerChannel = float | Sequence[float] | Tensor


def calibrate(
    model: nn.Module,
    images: Images,
    *,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    quantiles: int | None = 64,
    batch_size: int = 32,
    preprocessing: Preprocessing | None = None,
    model_name: str | None = None,
    distributed: bool = False,
    progress: bool = False,
) -> Calibration:
    """Record the distribution of each of the model's activations on clean images, which are read once.

    `images` are as the model takes them: a tensor, a Dataset or an iterable of batches, with or without labels.
    `mean` and `std` say how pixels in 0..1 were normalised; `tune` needs them. `quantiles=None` keeps every order
    statistic. With `distributed`, each process of a torch.distributed job passes its own shard, and all get the result.
    """
    if quantiles is not None and quantiles < 2:
        raise UnshiftError(f"Calibration needs at least 2 quantiles, not {quantiles}.")
    if (mean is None) != (std is None):
        raise UnshiftError("Give both mean and std, or neither.")
    observer, seen = Observer(model, quantiles), Observations()
    with progress_bar("Calibrating", count_images(images), show=progress) as advance:
        for batch in image_batches(images, batch_size):
            require_model_input(batch)
            if preprocessing is None and mean is not None and std is not None:
                preprocessing = _preprocessing(mean, std, batch)
            seen.merge(observer.observe(batch))
            advance(len(batch))
    if distributed and dist.is_initialized():
        shards: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(shards, (seen, preprocessing))
        seen = Observations()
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
    origin = Origin(
        model=name,
        weights=fingerprint(model),
        images=seen.images,
        image_shape=seen.image_shape,  # type: ignore[arg-type]
        preprocessing=preprocessing,
        other_calls=tuple(call for call in seen.calls if call not in targets),
    )
    calibration = Calibration(origin, targets, fit_detector(torch.stack(list(seen.textures.values()))))
    return with_cautious_strengths(model, calibration, list(image_batches(seen.sample.values(), batch_size)))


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
