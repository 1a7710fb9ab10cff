"""A model's preprocessing, from what the user gives, a calibration records, a checkpoint notes and the model has."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import ValidationError
from torch import nn

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError
from unshift.models.architectures import Built
from unshift.models.checkpoints import Notes
from unshift.models.sealed import Sealed

_STRETCH = {"short_side": None, "stretch_to": None, "crop_down": False, "interpolation": "bilinear"}


@dataclass(frozen=True)
class Given:
    """The arguments of `load` that concern the input."""

    size: int | Sequence[int] | None = None
    resize: int | Sequence[int] | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    pixel_max: float | None = None

    @property
    def sides(self) -> tuple[int, int] | None:
        return None if self.size is None else _validated({"size": _listed(self.size, 2), "mean": [0], "std": [1]}).size


def settle_preprocessing(built: Built, notes: Notes, recorded: Preprocessing | None, given: Given) -> Preprocessing:
    base = _preferred(built.preprocessing, recorded)
    if built.assumed and recorded is None and base and base.channels == 3 and _channels(built.module, ()) == 1:
        base = None  # a colour recipe says nothing about a grey model
    assumed = recorded is None and built.assumed
    noted = Notes() if recorded else notes
    size = _listed(given.size, 2) if given.size is not None else noted.size or (built.size if assumed else None)
    resize = noted.resize if given.resize is None and size and tuple(size) == noted.size else given.resize
    mean, std = _listed(given.mean) or noted.mean, _listed(given.std) or noted.std
    if base is None and not (mean and std and size):
        cause = f"Nothing says how to prepare images for {built.name}"
        if built.config and built.preprocessing is None:
            cause = f"{built.name} has no image processor whose pixels a resize, a crop and a normalisation can match"
        missing = [name for name, value in {"size": size, "mean": mean, "std": std}.items() if not value]
        example = "" if mean or std else " (for pixels in 0..1, --mean 0 --std 1)"
        raise UnshiftError(f"{cause}; give {_flags(missing)}{example}.")

    if given.mean is not None and mean and max(mean) > 1:
        raise UnshiftError(f"The mean and std are for pixels in 0..1, and {max(mean):g} is not; divide both by 255.")

    fields = base.model_dump() if base else {}
    channels = base.channels if base else _channels(built.module, mean or ())
    for field, values in (("mean", mean), ("std", std)):
        if values:
            fields[field] = tuple(values) * channels if len(values) == 1 else values
    if size:
        fields["size"] = size
    if given.pixel_max is not None:
        fields["pixel_max"] = given.pixel_max
    preprocessing = _validated(fields)
    if resize is not None:
        preprocessing = _validated(fields | _STRETCH | _resizing(resize))
        if any(scaled < side for scaled, side in zip(_listed(resize, 2), preprocessing.size, strict=True)):
            raise UnshiftError(f"Cannot resize to {resize}, which is smaller than the size {preprocessing.size}.")
    elif base and preprocessing.size != base.size:
        # Weights of another size were not trained by the architecture's recipe, so its crop says nothing about them.
        preprocessing = _validated(fields | (_STRETCH if assumed else _scaled(base, preprocessing.size)))
    if noted.interpolation and given.resize is None:
        preprocessing = preprocessing.model_copy(update={"interpolation": noted.interpolation})

    if preprocessing.channels not in (1, 3):
        raise UnshiftError(
            f"Images are read as grey or RGB, so {built.name} cannot get {preprocessing.channels} channels."
        )
    if assumed and not (size and mean and std):
        said = {"size": size, "resize": resize, "mean": mean, "std": std}
        _warn_of_assumed([name for name, value in said.items() if value is None], preprocessing)
    return preprocessing


def _preferred(own: Preprocessing | None, recorded: Preprocessing | None) -> Preprocessing | None:
    # A calibration made from tensors knows their size and normalisation, but not how photos were cropped.
    if own is None or recorded is None or recorded.short_side or recorded.stretch_to:
        return recorded or own
    is_same_shape = (own.size, own.channels) == (recorded.size, recorded.channels)
    if not (is_same_shape and np.allclose(own.mean + own.std, recorded.mean + recorded.std)):
        return recorded
    return own.model_copy(update={"pixel_max": recorded.pixel_max or own.pixel_max})


def _listed(value: Any, repeats: int = 1) -> Any:
    """A list, from a number, a sequence, an array or a tensor."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return [value] * repeats if isinstance(value, int | float) else value


def _channels(module: nn.Module, mean: Sequence[float]) -> int:
    if isinstance(module, Sealed) and module.channels:
        return module.channels
    first = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d)), None)
    return len(mean) if len(mean) == 3 or first is None else first.in_channels


def _resizing(resize: int | Sequence[int]) -> dict[str, Any]:
    """As torchvision's `Resize(resize)`, then `CenterCrop(size)`."""
    return {"short_side": resize} if isinstance(resize, int) else {"stretch_to": resize}


def _scaled(base: Preprocessing, size: tuple[int, int]) -> dict[str, Any]:
    """The same share of the image at another size."""
    if base.stretch_to:
        sides = zip(base.stretch_to, size, base.size, strict=True)
        return {"stretch_to": [round(stretched * new / old) for stretched, new, old in sides]}
    return {"short_side": base.short_side and round(base.short_side * max(size) / max(base.size))}


def _validated(fields: dict[str, Any]) -> Preprocessing:
    try:
        return Preprocessing(**fields)
    except ValidationError as error:
        problem = error.errors()[0]
        field = {"short_side": "resize", "stretch_to": "resize"}.get(key := str((problem["loc"] or ["mean"])[0]), key)
        raise UnshiftError(f"Cannot use this {field}: {problem['msg'].lower()}.") from error


def _warn_of_assumed(missing: list[str], preprocessing: Preprocessing) -> None:
    fitted = "cropped" if preprocessing.short_side or preprocessing.stretch_to else "stretched"
    height, width = preprocessing.size
    taken = [f"{fitted} to {height}x{width}"] if {"size", "resize"} & set(missing) else []
    statistics = [f"{name} {getattr(preprocessing, name)}" for name in ("mean", "std") if name in missing]
    taken += [f"normalised with {' and '.join(statistics)}"] if statistics else []
    warnings.warn(
        f"These weights do not say how their input is prepared, so images are {', and '.join(taken)}; give "
        f"{_flags(missing)} if they were trained otherwise.",
        stacklevel=4,
    )


def _flags(names: list[str]) -> str:
    *flags, last = (f"--{name}" for name in names)
    return f"{', '.join(flags)} and {last}" if flags else last
