"""The two sets of images, held in memory and checked against each other."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unshift.data.batches import Images, image_batches
from unshift.data.imageset import ImageSet
from unshift.data.loading import OnSkip, load_pixels, require_readable
from unshift.data.preprocessing import Preprocessing
from unshift.data.reservoir import Reservoir
from unshift.data.sources import is_image_source, open_images
from unshift.errors import UnshiftError, warn_of_skip
from unshift.models.model import Model
from unshift.progress import progress_bar
from unshift.teacher.neighbours import shrunk, thumbnails

FEWEST_IMAGES = 8
MOST_IMAGES = 60_000
MOST_VALUES = 2**28  # 1 GiB of float32: 1,783 photos of 224x224

_SMALL_SIDE = 48
_RANGE_RATIO = 20  # 0..255 is about 100 times wider than any usual normalisation


@dataclass(frozen=True)
class Domain:
    """Readable images, with their pixels at the model's size. Those are bytes, unless the files are deeper."""

    images: ImageSet
    indices: np.ndarray  # each one's place among the images that were given
    pixels: np.ndarray
    preprocessing: Preprocessing
    layout: torch.memory_format = torch.contiguous_format

    def __len__(self) -> int:
        return len(self.pixels)

    def inputs(
        self, rows: Tensor, device: torch.device | None = None, change: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """These images as the model takes them. `change` works on their pixels in 0..1."""
        inputs = self.preprocessing.normalise(self.pixels[rows.numpy()], device)
        if change is not None:
            preprocessing, pixels = self.preprocessing, change(self.preprocessing.denormalise(inputs))
            mean, std = (inputs.new_tensor(each).view(-1, 1, 1) for each in (preprocessing.mean, preprocessing.std))
            inputs = ((pixels.flip(1) if preprocessing.bgr else pixels) - mean) / std
        return inputs.contiguous(memory_format=self.layout)

    def spread(self, most: int, keep: Sequence[int] = ()) -> "Domain":
        """An even sample, together with the images whose `indices` are in `keep`."""
        if len(self) <= most:
            return self
        rows = np.union1d(np.arange(most) * len(self) // most, np.flatnonzero(np.isin(self.indices, keep)))
        return replace(self, images=self.images.subset(rows), indices=self.indices[rows], pixels=self.pixels[rows])

    def batches(self, size: int = 64) -> Iterator[Tensor]:
        return (self.inputs(rows) for rows in torch.arange(len(self)).split(size))

    @cached_property
    def looks(self) -> Tensor:
        return thumbnails(torch.cat([shrunk(batch) for batch in self.batches()]))

    @property
    def is_small(self) -> bool:
        """Whether the images are the size of digits, so that raw pixels tell which are alike."""
        return max(self.preprocessing.size) <= _SMALL_SIDE

    def sample_inputs(self) -> Tensor:
        """As many of the images, as floats, as ADDA holds."""
        return self.preprocessing.normalise(self.spread(capacity(self.pixels[0].size)).pixels)


def read_domain(
    images: ImageSet,
    preprocessing: Preprocessing,
    *,
    most: int = MOST_IMAGES,
    keep: Sequence[int] = (),
    on_skip: OnSkip | None = None,
    progress: bool = False,
) -> Domain:
    """Of a set past the limits, an even sample is read, together with the images in `keep`."""
    values = preprocessing.channels * preprocessing.size[0] * preprocessing.size[1]
    count = min(len(images), most, capacity(values // 4))
    wanted = np.union1d(np.arange(count) * len(images) // count, np.array(keep, dtype=np.int64))
    sample = images.subset(wanted)
    pixels, read = np.empty((len(wanted), *preprocessing.size, preprocessing.channels), np.uint8), list[int]()
    with progress_bar("Reading images", len(sample), show=progress) as advance:
        workers = None if images.files else 0
        for batch, indices in load_pixels(sample, preprocessing, 64, workers=workers, on_skip=on_skip):
            pixels = pixels.astype(np.result_type(pixels, batch), copy=False)
            pixels[len(read) : len(read) + len(batch)] = batch
            read.extend(indices)
            advance(len(batch))
    require_readable(sample, read)
    return Domain(sample.subset(read), wanted[read], pixels[: len(read)], preprocessing)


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


def capacity(values_per_image: int) -> int:
    """The most images of one domain that a run holds."""
    return max(FEWEST_IMAGES, min(MOST_IMAGES, MOST_VALUES // max(values_per_image, 1)))


def require_enough(name: str, count: int) -> None:
    if count < FEWEST_IMAGES:
        raise UnshiftError(f"Adaptation needs at least {FEWEST_IMAGES} {name} images, and there are {count}.")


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
    require_enough(name, len(kept))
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
