"""One pass of the plain model over some images."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from unshift.data.imageset import ImageSet, Indices
from unshift.data.loading import OnSkip, require_readable
from unshift.data.pixels import Decoded, Pixels
from unshift.devices import batch_size_for
from unshift.distributed import map_pixels
from unshift.errors import UnshiftError
from unshift.evidence.domain import Domain, Readout
from unshift.evidence.graph import narrowed, thumbnails
from unshift.evidence.traits import measure_traits
from unshift.models.loading import noise_images
from unshift.models.model import Model
from unshift.models.network import Network, encode, split_at_head
from unshift.modules import fastest_layout, placement
from unshift.npc.shift_score import ImageStatistics
from unshift.progress import progress_bar

FEWEST_IMAGES = 20
MOST_IMAGES = 1000  # of a folder. More would only find changes that are too small to matter.

_BATCH_SIZE = 16


@dataclass(frozen=True)
class Scan:
    """A row for each image, on the CPU."""

    indices: Tensor  # its place among the images that were given
    features: Tensor  # what the model's head takes, `narrowed`
    logits: Tensor
    statistics: Tensor  # those of the shift score
    traits: Tensor
    thumbnails: Tensor  # without their brightness and contrast, to find near-duplicates

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Tensor | slice) -> "Scan":
        return Scan(*(getattr(self, field.name)[rows] for field in fields(self)))

    def without_thumbnails(self) -> "Scan":
        """As a saved reference has it."""
        return replace(self, thumbnails=self.thumbnails[:, :0].clone())

    @staticmethod
    def joined(parts: "list[Scan]") -> "Scan":
        return Scan(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Scan)))


class Scanner:
    """Reads images with the plain model, or with `network` if that is a copy of it."""

    def __init__(
        self,
        model: Model,
        on_skip: OnSkip,
        batch_size: int | None = None,
        progress: bool = False,
        network: Network | None = None,
    ) -> None:
        self.model, self.on_skip, self.progress = model.plain, on_skip, progress
        example = noise_images(model.preprocessing)
        self.network = network or split_at_head(self.model, example)
        self.layout = fastest_layout(self.network, example.to(*placement(self.network)))
        self.device = placement(self.network)[0]
        self.batch_size = batch_size or batch_size_for(self.device, _BATCH_SIZE)
        self.statistics = ImageStatistics(model.preprocessing.channels)

    def read(self, images: ImageSet, indices: Indices, *, lenient: bool = False) -> Scan:
        """From their files, in flat memory. Unless `lenient`, most must be readable."""
        chosen, sides, parts = images.unlabelled().subset(indices), torch.ones(len(indices)), []

        def noting_side(at: int) -> Decoded:
            image = chosen.read(at)
            sides[at] = min(image.shape[:2])
            return image

        def measured(batches: Iterator[tuple[Pixels, np.ndarray]]) -> Iterator[Scan]:
            for pixels, places in batches:
                yield self._measure(preprocessing.normalise(pixels, self.device), torch.from_numpy(places), sides)

        def on_skip(at: int, error: UnshiftError) -> None:
            self.on_skip(int(indices[at]), error)

        preprocessing, noting = self.model.preprocessing, replace(chosen, read=noting_side)
        with progress_bar(f"Reading {images.name}", len(chosen), show=self.progress) as advance:
            for part in map_pixels(measured, noting, preprocessing, self.batch_size, on_skip):
                parts.append(part)
                advance(len(part))
        if not lenient:
            require_readable(chosen, [at for part in parts for at in part.indices.tolist()])
        return self._joined(parts or [self.example()[:0]], images.name, indices)

    def scan(self, domain: Domain) -> Scan:
        """From pixels in memory, which no longer show the sides of their files."""
        parts = domain.map(partial(self._measure, sides=torch.ones(len(domain))), self.device, self.progress)
        return self._joined(parts, domain.images.name, domain.indices)

    def readout(self, scan: Scan, domain: Domain) -> Readout:
        """Of a domain that was scanned, with its features whole."""
        whole = domain[torch.arange(2)].read(self.network).features.shape[1] == scan.features.shape[1]
        return Readout(scan.features, scan.logits) if whole else domain.read(self.network)

    def quiet(self) -> "Scanner":
        """The same, without progress bars."""
        quiet = copy.copy(self)
        quiet.progress = False
        return quiet

    def example(self) -> Scan:
        """Of two made-up images, for its shapes."""
        return self._measure(noise_images(self.model.preprocessing), torch.arange(2), torch.ones(2))

    def _joined(self, parts: list[Scan], name: str, indices: Indices) -> Scan:
        scan = Scan.joined(parts)
        if not (scan.features.isfinite().all() and scan.logits.isfinite().all()):
            raise UnshiftError(f"{self.model.title} returns NaN or infinity for {name}; check its weights.")
        return replace(scan, indices=torch.as_tensor(indices)[scan.indices])

    def _measure(self, inputs: Tensor, places: Tensor, sides: Tensor) -> Scan:
        features, logits = (each.cpu() for each in encode(self.network, inputs.contiguous(memory_format=self.layout)))
        inputs = inputs.contiguous().cpu()
        pixels = self.model.preprocessing.denormalise(inputs)
        return Scan(
            places,
            narrowed(features),
            logits,
            self.statistics(inputs),
            measure_traits(pixels, sides[places]),
            thumbnails(pixels, eps=1e-3),
        )


def require_enough(name: str, count: int) -> None:
    if count < FEWEST_IMAGES:
        raise UnshiftError(f"A check needs at least {FEWEST_IMAGES} readable images, and {name} has {count}.")
