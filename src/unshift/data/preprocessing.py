"""How a picture becomes a model's input."""

from typing import Annotated, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import center_crop, resize

MAX_SIDE = 4096

Pixels = NDArray[np.uint8]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


class Preprocessing(BaseModel):
    """Resize, crop and normalise. `mean` and `std` apply to pixels in 0..1, and have one entry a channel."""

    model_config = ConfigDict(frozen=True)

    size: tuple[Side, Side]
    mean: tuple[FiniteFloat, ...]
    std: tuple[Annotated[FiniteFloat, Field(gt=0)], ...]
    short_side: Side | None = None  # scale the short side to this and crop the centre; None stretches to `size`
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"

    @model_validator(mode="after")
    def _one_entry_a_channel(self) -> Self:
        if not self.mean or len(self.mean) != len(self.std):
            raise ValueError("mean and std need one entry for each channel")
        return self

    @property
    def channels(self) -> int:
        return len(self.mean)

    def fit(self, pixels: Pixels) -> Pixels:
        """One (height, width, 1 or 3) image at the model's size and channel count.

        An image that already has that size is not resampled: ImageNet-C files were cropped before they were corrupted.
        """
        if pixels.shape == (*self.size, self.channels):
            return pixels
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image = image.convert("L" if self.channels == 1 else "RGB")
        if pixels.shape[:2] != self.size:
            mode = InterpolationMode(self.interpolation)
            if self.short_side is None:
                image = resize(image, list(self.size), mode)
            else:
                image = center_crop(resize(image, [self.short_side], mode), list(self.size))
        return np.array(image).reshape(*self.size, self.channels)

    def normalise(self, pixels: Pixels, device: torch.device | None = None) -> Tensor:
        """A (batch, height, width, channels) array as the model's contiguous (batch, channels, height, width) input."""
        batch = (
            torch.tensor(pixels, device=device)
            .permute(0, 3, 1, 2)
            .to(torch.float32, memory_format=torch.contiguous_format)
        )
        mean, std = self._statistics(batch)
        return batch.div_(255).sub_(mean).div_(std)

    def denormalise(self, batch: Tensor) -> Tensor:
        """The model's input as pixels in 0..1, in the same layout."""
        mean, std = self._statistics(batch)
        return batch * std + mean

    def _statistics(self, like: Tensor) -> tuple[Tensor, Tensor]:
        return like.new_tensor(self.mean).view(-1, 1, 1), like.new_tensor(self.std).view(-1, 1, 1)
