"""ADDA's two sets of images, as tensors that are checked against each other."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unshift.data.batches import Images, image_batches
from unshift.data.reservoir import Reservoir
from unshift.data.sources import is_image_source, open_images
from unshift.errors import UnshiftError, warn_of_skip
from unshift.evidence.domain import capacity, read_domain, require_enough_to_adapt
from unshift.models.model import Model

_RANGE_RATIO = 20  # 0..255 is about 100 times wider than any usual normalisation


def as_inputs(images: Any, model: Model | None, *, progress: bool) -> Images:
    """Files and PIL images as the model takes them. Tensors, Datasets and batches pass as they are."""
    if not is_image_source(images):
        return images
    if model is None:
        raise UnshiftError("A bare module does not say how to prepare image files; pass a Model from unshift.load.")
    opened = open_images(images, split="train").unlabelled()
    return read_domain(opened, model.preprocessing, on_skip=warn_of_skip, progress=progress).sample_inputs()


def gather_domains(source: Images, target: Images, seed: int) -> tuple[Tensor, Tensor]:
    """Both domains as float32 tensors on the CPU. Of a domain past the limits, a uniform sample is kept."""
    rng = np.random.default_rng(seed % 2**64)
    source, target = _gather("source", source, rng), _gather("target", target, rng)
    if source.shape[1:] != target.shape[1:]:
        raise UnshiftError(
            f"Source images have shape {tuple(source.shape[1:])} and target images {tuple(target.shape[1:])}; "
            "give both the same channels and size."
        )
    _check_ranges(source, target)
    return source, target


def _gather(name: str, images: Images, rng: np.random.Generator) -> Tensor:
    sample = Reservoir[Tensor](rng)
    kept = sample.kept
    for batch in image_batches(images, 256):
        if kept and batch.shape[1:] != kept[0].shape:
            raise UnshiftError(
                f"The {name} images differ in shape, {tuple(kept[0].shape)} and {tuple(batch.shape[1:])}; "
                "resize them to one."
            )
        if not batch.isfinite().all():
            raise UnshiftError(f"The {name} images hold NaN or infinity.")
        for image in batch.detach().to("cpu", torch.float32):
            sample.offer(image.clone(), capacity(image.numel()))
    require_enough_to_adapt(name, len(kept))
    return torch.stack(kept)


def _check_ranges(source: Tensor, target: Tensor) -> None:
    ranges = [(images.min().item(), images.max().item()) for images in (source, target)]
    shown = "Source pixels lie in {:.3g}..{:.3g} and target pixels in {:.3g}..{:.3g}".format(*ranges[0], *ranges[1])
    narrow, wide = sorted(max(-low, high) for low, high in ranges)
    if 0 < narrow < wide / _RANGE_RATIO:
        raise UnshiftError(f"{shown}; scale and normalise both in the same way.")
    for plain, other, (low, _) in ((ranges[0], target, ranges[1]), (ranges[1], source, ranges[0])):
        # Noise also goes below zero, but only black that was normalised does so at one value in many images.
        black_is_negative = low < -0.25 and (other.amin((1, 2, 3)) == low).float().mean() > 0.25
        if plain[0] >= 0 and plain[1] <= 1 and black_is_negative:
            warnings.warn(f"{shown}; it looks as if only one of them was normalised.", stacklevel=4)
