"""One site's images, held in memory at the model's size."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unshift.data.imageset import ImageSet, Indices
from unshift.data.loading import OnSkip, load_pixels, require_readable
from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError
from unshift.models.network import Network, encode
from unshift.progress import progress_bar

FEWEST_IMAGES = 8
MOST_IMAGES = 60_000
MOST_VALUES = 2**28  # 1 GiB of float32: 1,783 photos of 224x224

_SMALL_SIDE = 48


class Readout(NamedTuple):
    """What a network makes of each image, on the CPU."""

    features: Tensor
    logits: Tensor


@dataclass(frozen=True)
class Domain:
    """Readable images, with their pixels. Those are bytes, unless the files are deeper."""

    images: ImageSet
    indices: np.ndarray  # each one's place among the images that were given
    pixels: np.ndarray
    preprocessing: Preprocessing
    layout: torch.memory_format = torch.contiguous_format

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: Tensor | np.ndarray) -> "Domain":
        rows = np.asarray(rows)
        return replace(self, images=self.images.subset(rows), indices=self.indices[rows], pixels=self.pixels[rows])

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

    def batches(self, size: int = 64) -> Iterator[Tensor]:
        return (self.inputs(rows) for rows in torch.arange(len(self)).split(size))

    def sample(self, most: int, keep: Sequence[int] = ()) -> "Domain":
        """An `even_sample`, together with the images whose `indices` are in `keep`."""
        if len(self) <= most:
            return self
        kept = np.flatnonzero(np.isin(self.indices, keep))
        return self[np.union1d(even_sample(len(self), most, self.images.labels), kept)]

    def sample_inputs(self) -> Tensor:
        """As many of the images, as floats, as ADDA holds."""
        return self.preprocessing.normalise(self.sample(capacity(self.pixels[0].size)).pixels)

    def read(self, network: Network, *, progress: bool = False) -> Readout:
        parts = []
        with progress_bar("Running the model", len(self), show=progress) as advance:
            for batch in self.batches():
                parts.append([each.cpu() for each in encode(network, batch)])
                advance(len(batch))
        return Readout(*map(torch.cat, zip(*parts, strict=True)))


def is_small(preprocessing: Preprocessing) -> bool:
    """Whether the images are the size of digits, so that raw pixels tell which are alike."""
    return max(preprocessing.size) <= _SMALL_SIDE


def read_domain(
    images: ImageSet,
    preprocessing: Preprocessing,
    *,
    most: int = MOST_IMAGES,
    keep: Indices = (),
    on_skip: OnSkip | None = None,
    progress: bool = False,
) -> Domain:
    """Of a set past the limits, an `even_sample` is read, together with the images in `keep`."""
    most = min(most, capacity(preprocessing.channels * math.prod(preprocessing.size) // 4))
    wanted = np.union1d(even_sample(len(images), most, images.labels), np.array(keep, dtype=np.int64))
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


def even_sample(count: int, most: int, labels: np.ndarray | None = None) -> np.ndarray:
    """At most `most` rows, in order: a random one from each equal stretch, or from the classes in turn.

    A fixed stride could meet only one of two cameras that take turns, and plain chance could miss a rare class.
    """
    rng = np.random.default_rng(0)
    if count <= most:
        return np.arange(count)
    if labels is None:
        edges = np.arange(most + 1) * count // most
        return rng.integers(edges[:-1], edges[1:])
    shuffled = rng.permutation(count)
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    turns = np.arange(count) - np.searchsorted(labels[by_class], labels[by_class])
    return np.sort(by_class[turns.argsort(stable=True)[:most]])


def capacity(values_per_image: int) -> int:
    """The most images of one domain that a run holds."""
    return max(FEWEST_IMAGES, min(MOST_IMAGES, MOST_VALUES // max(values_per_image, 1)))


def require_enough(name: str, count: int) -> None:
    if count < FEWEST_IMAGES:
        raise UnshiftError(f"Adaptation needs at least {FEWEST_IMAGES} {name} images, and there are {count}.")
