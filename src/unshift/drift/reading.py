"""One pass over some images. Everything that `check` concludes is a function of what it returns."""

import copy
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, normalize

from unshift.adaptation.network import encode, split_at_head
from unshift.data.imageset import ImageSet, Indices
from unshift.data.loading import OnSkip, load_batches, require_readable
from unshift.data.pixels import Decoded
from unshift.drift.traits import measure_traits
from unshift.errors import UnshiftError
from unshift.models.loading import noise_images
from unshift.models.model import Model
from unshift.npc.shift_score import ImageStatistics
from unshift.progress import progress_bar
from unshift.teacher.neighbours import shrunk

FEWEST_IMAGES = 20
MOST_IMAGES = 1000  # of a folder. More would only find changes that are too small to matter.

_MOST_FEATURES = 4096


@dataclass(frozen=True)
class Reading:
    """A row for each image, on the CPU."""

    indices: Tensor  # its place among the images that were given
    features: Tensor  # what the model's head takes
    logits: Tensor
    statistics: Tensor  # those of the shift score
    traits: Tensor
    looks: Tensor  # a thumbnail without its brightness and contrast, to find near-duplicates

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Tensor | slice) -> "Reading":
        return Reading(*(getattr(self, field.name)[rows] for field in fields(self)))

    @staticmethod
    def joined(parts: "list[Reading]") -> "Reading":
        return Reading(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Reading)))


class Reader:
    """Reads images with the plain model."""

    def __init__(self, model: Model, on_skip: OnSkip, batch_size: int = 16, progress: bool = False) -> None:
        self.model, self.on_skip, self.batch_size, self.progress = model.plain, on_skip, batch_size, progress
        self._network = split_at_head(self.model, noise_images(model.preprocessing))
        self._statistics = ImageStatistics(model.preprocessing.channels)

    def sample(self, images: ImageSet) -> Reading:
        """At most `MOST_IMAGES`, in a random order that depends on their content alone."""
        require_enough(images.name, len(images))
        reading = self.read(images, images.sample(MOST_IMAGES))
        require_enough(images.name, len(reading))
        return reading

    def read(self, images: ImageSet, indices: Indices) -> Reading:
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
        require_readable(chosen, [at for part in parts for at in part.indices.tolist()])
        reading = Reading.joined(parts)
        if not (reading.features.isfinite().all() and reading.logits.isfinite().all()):
            raise UnshiftError(f"{self.model.title} returns NaN or infinity for {images.name}; check its weights.")
        return replace(reading, indices=torch.as_tensor(indices)[reading.indices])

    def quiet(self) -> "Reader":
        """The same, without progress bars."""
        quiet = copy.copy(self)
        quiet.progress = False
        return quiet

    def example(self) -> Reading:
        """Of two made-up images, for its shapes."""
        return self._measure(noise_images(self.model.preprocessing), torch.arange(2), torch.ones(2))

    def _measure(self, inputs: Tensor, places: Tensor, sides: Tensor) -> Reading:
        features, logits = (each.cpu() for each in encode(self._network, inputs))
        pixels = self.model.preprocessing.denormalise(inputs)
        small = shrunk(pixels).flatten(1)
        return Reading(
            places,
            adaptive_avg_pool1d(features, min(_MOST_FEATURES, features.shape[1])),
            logits,
            self._statistics(inputs),
            measure_traits(pixels, sides[places]),
            normalize(small - small.mean(1, keepdim=True), dim=1, eps=1e-3),
        )


def require_enough(name: str, count: int) -> None:
    if count < FEWEST_IMAGES:
        raise UnshiftError(f"A check needs at least {FEWEST_IMAGES} readable images, and {name} has {count}.")
