"""How a picture becomes a model's input."""

from typing import Annotated, Literal, Self

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator
from torch import Tensor

from unshift.data.pixels import Decoded, LargeImage, Pixels, to_levels

MAX_SIDE = 4096
_LUMA = np.array([[0.299], [0.587], [0.114]], dtype=np.float32)  # as in Pillow

Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]


class Preprocessing(BaseModel):
    """Resize, crop and normalise. `mean` and `std` apply to pixels in 0..1, and have one entry a channel."""

    model_config = ConfigDict(frozen=True)

    size: tuple[Side, Side]
    mean: tuple[FiniteFloat, ...]
    std: tuple[Annotated[FiniteFloat, Field(gt=0)], ...]
    short_side: Side | None = None  # scale the short side to this and crop the centre; None stretches to `size`
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    stretch_to: tuple[Side, Side] | None = None  # stretch to this height and width, and crop the centre
    crop_down: bool = False  # an odd margin is halved downward, as in transformers; torchvision rounds it
    bgr: bool = False  # the model takes blue first; `mean` and `std` are in its order
    pixel_max: Annotated[int | FiniteFloat, Field(gt=0)] | None = None  # white, in deep files that declare no range

    @model_validator(mode="after")
    def _one_entry_a_channel(self) -> Self:
        if not self.mean or len(self.mean) != len(self.std):
            raise ValueError("mean and std need one entry for each channel")
        if self.short_side is not None and self.stretch_to is not None:
            raise ValueError("short_side and stretch_to exclude each other")
        return self

    @property
    def channels(self) -> int:
        return len(self.mean)

    def fit(self, image: Decoded) -> Pixels:
        """One (height, width, 1 or 3) image at the model's size and channel count: u8, or floats in 0..255 if deep.

        An image that already has that size is not resampled: ImageNet-C files were cropped before they were corrupted.
        """
        if isinstance(image, LargeImage):
            return self._fit_picture(image.picture)
        pixels = to_levels(image, self.pixel_max)
        if pixels.shape == (*self.size, self.channels):
            return pixels
        if pixels.dtype == np.uint8:
            return self._fit_picture(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
        if pixels.shape[2] > self.channels:
            pixels = pixels @ _LUMA
        planes = np.dstack([np.asarray(self._resized(Image.fromarray(plane))) for plane in np.moveaxis(pixels, 2, 0)])
        return planes.clip(0, 255).repeat(self.channels // planes.shape[2], axis=2)

    def _fit_picture(self, picture: Image.Image) -> Pixels:
        mode = "L" if self.channels == 1 else "RGB"
        picture = self._resized(picture if picture.mode == mode else picture.convert(mode))
        return np.array(picture).reshape(*self.size, self.channels)

    def _resized(self, picture: Image.Image) -> Image.Image:
        """As torchvision's `Resize` and `CenterCrop`, whose import takes as long as torch's own."""
        sides = picture.height, picture.width
        if sides == self.size:
            return picture
        height, width = self.stretch_to or self.size
        if self.short_side:
            height, width = (self.short_side * side // min(sides) for side in sides)
        picture = picture.resize((width, height), Image.Resampling[self.interpolation.upper()])
        top, left = self._half(height - self.size[0]), self._half(width - self.size[1])
        return picture.crop((left, top, left + self.size[1], top + self.size[0]))

    def _half(self, margin: int) -> int:
        """A negative margin is padded with black."""
        if self.crop_down:
            return margin // 2
        return round(margin / 2) if margin > 0 else -(-margin // 2)

    def normalise(self, pixels: Pixels, device: torch.device | None = None) -> Tensor:
        """A (batch, height, width, channels) array as the model's contiguous (batch, channels, height, width) input."""
        batch = _sent(torch.tensor(pixels), device).permute(0, 3, 1, 2)
        batch = batch.to(torch.float32, memory_format=torch.contiguous_format)
        mean, std = self._statistics(batch)
        return (batch.flip(1) if self.bgr else batch).div_(255).sub_(mean).div_(std)

    def denormalise(self, batch: Tensor) -> Tensor:
        """The model's input as RGB or grey pixels in 0..1, in the same layout."""
        mean, std = self._statistics(batch)
        pixels = batch * std + mean
        return pixels.flip(-3) if self.bgr else pixels

    def renormalise(self, pixels: Tensor) -> Tensor:
        """The inverse of `denormalise`."""
        mean, std = self._statistics(pixels)
        return ((pixels.flip(-3) if self.bgr else pixels) - mean) / std

    def _statistics(self, like: Tensor) -> tuple[Tensor, Tensor]:
        both = torch.tensor([self.mean, self.std], dtype=like.dtype)
        mean, std = _sent(both, like.device).view(2, -1, 1, 1)
        return mean, std


def _sent(values: Tensor, device: torch.device | None) -> Tensor:
    """From pinned memory a copy joins the GPU's queue. Any other copy waits until the GPU is idle."""
    if device is not None and device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)
