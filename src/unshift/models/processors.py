"""A library's own image transform as a Preprocessing, which is kept only if it gives the same pixels."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unshift.data.preprocessing import MAX_SIDE, Preprocessing

Transform = Callable[[Image.Image], Tensor]

_TOLERANCE = 1.0  # the mean difference in levels of 255: resampling libraries round differently
INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")


def from_timm(source: Any) -> Preprocessing | None:
    """From a timm module, or from the data config of one."""
    import timm

    config = source if isinstance(source, dict) else timm.data.resolve_model_data_config(source)
    channels, *size = config["input_size"]
    if channels == 1 and len(config["mean"]) == 3:  # the colour model's statistics, which timm's transform cannot take
        return None
    scaled = tuple(math.floor(side / config["crop_pct"]) for side in size)
    return _matched(timm.data.create_transform(**config), channels, [scaled], config["interpolation"], crop_down=False)


def from_transformers(processor: Any, channels: int) -> Preprocessing | None:
    """Each family of processors reads its `size` in its own way, so every reading is tried."""
    settings = processor.to_dict()
    size = settings.get("size") or {}
    sides = [size.get(key) or size.get("shortest_edge") or 1 for key in ("height", "width")]
    scaled = [tuple(int(side / share) for side in sides) for share in (1, settings.get("crop_pct") or 1)]
    scaled += [tuple(int(256 / 224 * side) for side in sides), (settings.get("resize_short") or sides[0],) * 2]

    def transform(image: Image.Image) -> Tensor:
        return processor(image, return_tensors="pt")["pixel_values"][0]

    interpolation = Image.Resampling(settings.get("resample", Image.Resampling.BILINEAR)).name.lower()
    return _matched(transform, channels, scaled, interpolation, crop_down=True)


def _matched(
    transform: Transform, channels: int, scaled: Iterable[tuple[int, ...]], interpolation: str, *, crop_down: bool
) -> Preprocessing | None:
    """The candidate that agrees with the transform on a wide and a tall probe image, if one does."""
    mode = "L" if channels == 1 else "RGB"
    black, white, red = (transform(Image.new(mode, (96, 64), colour)).double() for colour in ("black", "white", "red"))
    if black.ndim != 3 or len(black) != channels or max(black.shape) > MAX_SIDE:
        return None
    # Whatever the transform scales, offsets and normalises, plain colours show the result.
    size = height, width = black.shape[1], black.shape[2]
    black, white, red = (each[:, height // 2, width // 2] for each in (black, white, red))
    if not (white > black).all():
        return None
    std = 1 / (white - black)
    colour = {"mean": _rounded(-black * std), "std": _rounded(std), "bgr": bool(((red - black) * std).argmax() == 2)}

    probes = [probe_image(mode, 300, 450), probe_image(mode, 375, 300)]
    wanted = [transform(probe) for probe in probes]
    if any(each.shape[1:] != size for each in wanted):
        return None

    def difference(candidate: Preprocessing) -> float:
        own = candidate.normalise(np.stack([candidate.fit(np.atleast_3d(np.asarray(probe))) for probe in probes]))
        return 255 * ((own - torch.stack(wanted)) * std[:, None, None]).abs().mean().item()

    # torchvision, which most processors resize with, may put bicubic in the place of Lanczos.
    for resampling in dict.fromkeys([interpolation if interpolation in INTERPOLATIONS else "bicubic", "bicubic"]):
        fields: dict[str, Any] = {"size": size, "interpolation": resampling, **colour}
        best = min((Preprocessing(**fields | scaling) for scaling in _scalings(scaled, crop_down)), key=difference)
        if difference(best) < _TOLERANCE:
            return best
    return None


def _scalings(scaled: Iterable[tuple[int, ...]], crop_down: bool) -> Iterator[dict[str, Any]]:
    yield {}
    for sides in dict.fromkeys(scaled):
        if max(sides) <= MAX_SIDE:
            yield {"short_side": min(sides), "crop_down": crop_down}
            yield {"stretch_to": sides, "crop_down": crop_down}


def probe_image(mode: str, height: int, width: int) -> Image.Image:
    """Blotches, on which a shift by one pixel shows at any size."""
    noise = np.random.default_rng(0).integers(256, size=(height // 10, width // 10, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize((width, height), Image.Resampling.BILINEAR).convert(mode)


def _rounded(values: Tensor) -> tuple[float, ...]:
    return tuple(float(f"{value:.6g}") + 0.0 for value in values.tolist())
