"""One site's images, held in memory at the model's size."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from unshift.data.imageset import ImageSet, Indices
from unshift.data.loading import OnSkip, require_readable
from unshift.data.preprocessing import Preprocessing
from unshift.data.sampling import even_sample
from unshift.devices import batch_size_for
from unshift.distributed import map_pixels, share
from unshift.errors import UnshiftError
from unshift.models.network import Network, encode
from unshift.modules import placement
from unshift.progress import progress_bar

FEWEST_TO_ADAPT = 8
MOST_IN_MEMORY = 60_000
MOST_VALUES = 2**28  # 1 GiB of float32: 1,783 photos of 224x224

_SMALL_SIDE = 48
_BATCH_SIZE = 32

Item = TypeVar("Item")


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
    bfloat16: bool = False  # whether `read` runs in mixed precision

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
            inputs = self.preprocessing.renormalise(change(self.preprocessing.denormalise(inputs)))
        return inputs.contiguous(memory_format=self.layout)

    def map(self, function: Callable[[Tensor, Tensor], Item], device: torch.device, progress: bool) -> list[Item]:
        """What it makes of each batch of inputs, and of their rows."""

        def work(own: range) -> Iterator[tuple[Item, int]]:
            batches = torch.arange(own.start, own.stop).split(size) if own else ()
            return ((function(self.inputs(rows, device), rows), len(rows)) for rows in batches)

        size, items = batch_size_for(device, _BATCH_SIZE), list[Item]()
        with progress_bar("Running the model", len(self), show=progress) as advance:
            for item, count in share(work, len(self), size):
                advance(count)
                items.append(item)
        return items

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
        def encoded(inputs: Tensor, _: Tensor) -> list[Tensor]:
            return [each.cpu() for each in encode(network, inputs, self.bfloat16)]

        return Readout(*map(torch.cat, zip(*self.map(encoded, placement(network)[0], progress), strict=True)))


def is_small(preprocessing: Preprocessing) -> bool:
    """Whether the images are the size of digits, so that raw pixels tell which are alike."""
    return max(preprocessing.size) <= _SMALL_SIDE


def read_domain(
    images: ImageSet,
    preprocessing: Preprocessing,
    *,
    most: int = MOST_IN_MEMORY,
    keep: Indices = (),
    on_skip: OnSkip | None = None,
    progress: bool = False,
) -> Domain:
    """Of a set past the limits, an `even_sample` is read, together with the images in `keep`."""
    most = min(most, most_held(preprocessing))
    wanted = np.union1d(even_sample(len(images), most, images.labels), np.array(keep, dtype=np.int64))
    domain = read_pixels(images, wanted, preprocessing, on_skip, progress)
    require_readable(images.subset(wanted), np.searchsorted(wanted, domain.indices))
    return domain


def read_pixels(
    images: ImageSet, wanted: np.ndarray, preprocessing: Preprocessing, on_skip: OnSkip | None, progress: bool = False
) -> Domain:
    """Those of the `wanted` indices that can be read."""
    sample, skip = images.subset(wanted), on_skip and (lambda at, error: on_skip(int(wanted[at]), error))
    pixels, read = np.empty((len(wanted), *preprocessing.size, preprocessing.channels), np.uint8), list[int]()
    with progress_bar("Reading images", len(sample), show=progress) as advance:
        for batch, indices in map_pixels(iter, sample, preprocessing, 64, skip):
            pixels = pixels.astype(np.result_type(pixels, batch), copy=False)
            pixels[len(read) : len(read) + len(batch)] = batch
            read.extend(indices)
            advance(len(batch))
    return Domain(sample.subset(read), wanted[read], pixels[: len(read)], preprocessing)


def most_held(preprocessing: Preprocessing) -> int:
    """As bytes."""
    return capacity(preprocessing.channels * math.prod(preprocessing.size) // 4)


def capacity(values_per_image: int) -> int:
    """The most images of one domain that a run holds."""
    return max(FEWEST_TO_ADAPT, min(MOST_IN_MEMORY, MOST_VALUES // max(values_per_image, 1)))


def require_enough_to_adapt(name: str, count: int) -> None:
    if count < FEWEST_TO_ADAPT:
        raise UnshiftError(f"Adaptation needs at least {FEWEST_TO_ADAPT} {name} images, and there are {count}.")
