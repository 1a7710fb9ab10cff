"""One pass of the plain model over some images."""

import copy
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unshift.data.imageset import ImageSet, Indices
from unshift.data.loading import OnSkip, load_batches, require_readable
from unshift.data.pixels import Decoded
from unshift.errors import UnshiftError
from unshift.evidence.domain import Domain, Readout
from unshift.evidence.graph import narrowed, shrunk
from unshift.evidence.traits import measure_traits
from unshift.models.loading import noise_images
from unshift.models.model import Model
from unshift.models.network import Network, encode, split_at_head
from unshift.modules import fastest_layout, placement
from unshift.npc.shift_score import ImageStatistics
from unshift.progress import progress_bar

FEWEST_IMAGES = 20
MOST_IMAGES = 1000  # of a folder. More would only find changes that are too small to matter.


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
        batch_size: int = 16,
        progress: bool = False,
        network: Network | None = None,
    ) -> None:
        self.model, self.on_skip, self.batch_size, self.progress = model.plain, on_skip, batch_size, progress
        example = noise_images(model.preprocessing)
        self.network = network or split_at_head(self.model, example)
        self.layout = fastest_layout(self.network, example.to(*placement(self.network)))
        self._statistics = ImageStatistics(model.preprocessing.channels)

    def sample(self, images: ImageSet) -> Scan:
        """At most `MOST_IMAGES`, in a random order that depends on their content alone."""
        require_enough(images.name, len(images))
        scan = self.read(images, images.sample(MOST_IMAGES))
        require_enough(images.name, len(scan))
        return scan

    def read(self, images: ImageSet, indices: Indices, *, lenient: bool = False) -> Scan:
        """From their files, in flat memory. Unless `lenient`, most must be readable."""
        chosen, sides, parts = images.unlabelled().subset(indices), torch.ones(len(indices)), []

        def noting_side(at: int) -> Decoded:
            image = chosen.read(at)
            sides[at] = min(image.shape[:2])
            return image

        batches = load_batches(
            replace(chosen, read=noting_side),
            self.model.preprocessing,
            self.batch_size,
            on_skip=lambda at, error: self.on_skip(int(indices[at]), error),
        )
        with progress_bar(f"Reading {images.name}", len(chosen), show=self.progress) as advance:
            for batch in batches:
                parts.append(self._measure(batch.inputs, torch.from_numpy(batch.indices), sides))
                advance(len(batch.indices))
        if not lenient:
            require_readable(chosen, [at for part in parts for at in part.indices.tolist()])
        return self._joined(parts or [self.example()[:0]], images.name, indices)

    def scan(self, domain: Domain) -> Scan:
        """From pixels in memory, which no longer show the sides of their files."""
        parts, sides = [], torch.ones(len(domain))
        with progress_bar("Running the model", len(domain), show=self.progress) as advance:
            for rows in torch.arange(len(domain)).split(self.batch_size):
                parts.append(self._measure(domain.inputs(rows), rows, sides))
                advance(len(rows))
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
        inputs = inputs.contiguous()
        pixels = self.model.preprocessing.denormalise(inputs)
        small = shrunk(pixels).flatten(1)
        return Scan(
            places,
            narrowed(features),
            logits,
            self._statistics(inputs),
            measure_traits(pixels, sides[places]),
            normalize(small - small.mean(1, keepdim=True), dim=1, eps=1e-3),
        )


def require_enough(name: str, count: int) -> None:
    if count < FEWEST_IMAGES:
        raise UnshiftError(f"A check needs at least {FEWEST_IMAGES} readable images, and {name} has {count}.")
