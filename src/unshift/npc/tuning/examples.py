"""Tuning's examples: clean images, and shifted copies of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unshift.data.loading import map_ahead
from unshift.data.pixels import Bytes, to_bytes
from unshift.data.preprocessing import Preprocessing
from unshift.data.reservoir import Reservoir
from unshift.errors import UnshiftError
from unshift.npc.calibrating import require_model_input
from unshift.npc.tuning.shifts import Shift

MOST_IMAGES = 4096
_SECOND_SHIFT = 0.5  # the chance of another shift on top: real ones come together
_SMALL_SIDE = 64
_MOST_CLIPPED = 0.01  # bicubic resizing leaves a few pixels outside the range


@dataclass(frozen=True)
class Examples:
    pixels: Bytes  # (images, height, width, channels)
    preprocessing: Preprocessing
    shifts: list[Shift]
    device: torch.device

    def __len__(self) -> int:
        return len(self.pixels)

    def first(self, count: int) -> "Examples":
        return replace(self, pixels=self.pixels[:count])

    def clean(self, batch_size: int) -> Iterator[Tensor]:
        for start in range(0, len(self), batch_size):
            yield self.inputs(self.pixels[start : start + batch_size])

    def shifted(self, batch_size: int) -> Iterator[Tensor]:
        """Each image under one shift, the same at every call."""
        for start in range(0, len(self), batch_size):
            indices = range(start, min(start + batch_size, len(self)))
            shifts = (self.shifts[index % len(self.shifts)] for index in indices)
            pairs = zip(shifts, indices, strict=True)
            yield self.inputs(
                np.stack([shift.apply(self.pixels[at], np.random.default_rng(at)) for shift, at in pairs])
            )

    def random_batches(
        self, steps: range, batch_size: int, seed: int, clean_chances: np.ndarray
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """For each step, some images' indices and their shifted copies. Each image has its chance to stay clean."""

        def draw(step: int) -> tuple[Tensor, Tensor]:
            rng = np.random.default_rng([seed, step])
            indices = np.arange(step * batch_size, (step + 1) * batch_size) % len(self)
            clean = rng.random(batch_size) < clean_chances[indices]
            images = zip(self.pixels[indices], clean, strict=True)
            shifted = [image if stays else self._shift(image, rng) for image, stays in images]
            return torch.from_numpy(indices), self.inputs(np.stack(shifted))

        # On a CPU the model needs the cores; and a user's shift draws on torch's one global generator.
        threaded = self.device.type != "cpu" and not any(shift.is_own for shift in self.shifts)
        return map_ahead(draw, steps, workers=None if threaded else 0)

    def _shift(self, image: Bytes, rng: np.random.Generator) -> Bytes:
        for _ in range(1 + (rng.random() < _SECOND_SHIFT)):
            image = self.shifts[rng.integers(len(self.shifts))].apply(image, rng)
        return image

    def inputs(self, pixels: Bytes) -> Tensor:
        return self.preprocessing.normalise(pixels, self.device)


def is_small(size: Sequence[int]) -> bool:
    return min(size) <= _SMALL_SIDE


def read_pixels(batches: Iterable[Tensor], preprocessing: Preprocessing, seed: int) -> list[Bytes]:
    """A uniform sample of at most MOST_IMAGES of the images, as u8 pixels, in random order."""
    rng = np.random.default_rng(seed)
    sample, clipped = Reservoir[Bytes](rng), 0.0
    for batch in batches:
        require_model_input(batch)
        if batch.shape[1] != preprocessing.channels:
            raise UnshiftError(
                f"The images have {batch.shape[1]} channels, and the calibration {preprocessing.channels}."
            )
        pixels = preprocessing.denormalise(batch.detach().float().cpu())
        pixels = pixels[pixels.flatten(1).isfinite().all(1)]
        if len(pixels) and pixels.abs().max() > 16:
            raise UnshiftError(
                f"With the calibration's mean and std, pixels run from {pixels.min():.3g} to {pixels.max():.3g} and "
                "not from 0 to 1; for a model that takes 0..255, calibrate with mean=0 and std=1/255."
            )
        clipped += ((pixels - 0.5).abs() > 0.55).float().mean((1, 2, 3)).sum().item()
        for image in (pixels.clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).numpy():
            sample.offer(to_bytes(preprocessing.fit(image.copy())), MOST_IMAGES)
    if (share := clipped / max(sample.seen, 1)) > _MOST_CLIPPED:
        raise UnshiftError(
            f"With the calibration's mean and std, {share:.0%} of the pixels lie outside 0..1; "
            "calibrate with the mean and std that these images were normalised with."
        )
    return [sample.kept[index] for index in rng.permutation(len(sample.kept))]
