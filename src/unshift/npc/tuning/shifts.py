"""The shifts that tuning practises on."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from unshift.corruptions import SUITES, corrupt, suite_for
from unshift.corruptions.camera import CAMERA_SHIFTS
from unshift.corruptions.digital import jpeg_compression
from unshift.corruptions.families import FAMILIES
from unshift.corruptions.pictures import to_picture, to_pixels
from unshift.data.pixels import Bytes
from unshift.errors import UnshiftError, first_line, unknown_name

OwnShift = Callable[[Tensor], Tensor]  # one image of (1, channels, height, width), with pixels in 0..1
Shifts = str | Sequence[str | OwnShift]

_JPEG_SHARE, _JPEG_QUALITIES = 0.6, (75, 96)  # most photos were stored as JPEG after whatever shifted them
_BY_AMOUNT = CAMERA_SHIFTS | FAMILIES
_KNOWN = list(dict.fromkeys([*SUITES["imagenet"].names, *SUITES["mnist"].names, *_BY_AMOUNT]))
_FAMILY_DRAWS = 6  # among all shifts, a family is drawn as often as this many single ones


class Shift(NamedTuple):
    name: str
    apply: Callable[[Bytes, Generator], Bytes]
    is_own: bool = False


def as_list(shifts: Shifts) -> list[str | OwnShift]:
    """The caller's shifts, each checked to be a known name or a callable."""
    listed = list(shifts) if isinstance(shifts, Sequence) and not isinstance(shifts, str) else [shifts]
    if not listed:
        raise UnshiftError('Tuning needs at least one shift; the default is "all".')
    for shift in listed:
        if not callable(shift) and shift not in ("all", "held-out", *_KNOWN):
            raise unknown_name("shift", str(shift), ["all", "held-out", *_KNOWN])
    return listed  # type: ignore[return-value]


def resolve(shifts: Shifts, height: int, width: int, channels: int) -> list[Shift]:
    suite = suite_for(height, width, channels)
    groups = {"all": list(dict.fromkeys([*SUITES["imagenet"].names, *SUITES[suite].names, *CAMERA_SHIFTS]))}
    # Nothing that the images' own benchmark tests. MNIST-C has no tuning corruptions, so it takes the kinds it lacks.
    groups["held-out"] = [name for name in SUITES["imagenet"].names if name not in SUITES[suite].test]
    if suite == "imagenet":
        groups["all"] += _FAMILY_DRAWS * list(FAMILIES)
        groups["held-out"] += ["random_filter", "random_tones"]  # a field can be Gaussian noise, which is tested
    resolved = []
    for shift in as_list(shifts):
        if callable(shift):
            name = getattr(shift, "__name__", type(shift).__name__)
            resolved.append(Shift(name, partial(_apply_own, shift, name), is_own=True))
        else:
            resolved += [Shift(name, partial(_apply_named, name, suite)) for name in groups.get(shift, [shift])]
    return resolved


def _apply_named(name: str, suite: str, image: Bytes, rng: Generator) -> Bytes:
    shifted = _shift_by_name(name, suite, image, rng)
    if suite == "imagenet" and rng.random() < _JPEG_SHARE:
        return to_pixels(jpeg_compression(to_picture(shifted), rng, quality=int(rng.integers(*_JPEG_QUALITIES))))
    return shifted


def _shift_by_name(name: str, suite: str, image: Bytes, rng: Generator) -> Bytes:
    if name in _BY_AMOUNT:
        return _to_pixels(_BY_AMOUNT[name](image.astype(np.float32) / 255, rng.uniform(0.2, 1), rng))
    homes = [home for home in SUITES.values() if name in home.names]
    if suite != "mnist" and name in SUITES[suite].names:
        homes = [SUITES[suite]]
    home = homes[rng.integers(len(homes))]
    return corrupt(image, name, home.severities[rng.integers(len(home.severities))], suite=home.name, rng=rng)


def _apply_own(shift: OwnShift, name: str, image: Bytes, rng: Generator) -> Bytes:
    given = torch.tensor(image).permute(2, 0, 1)[None].contiguous() / 255
    shape = given.shape
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(int(rng.integers(2**62)))
        try:
            shifted = torch.as_tensor(shift(given)).cpu()
        except Exception as error:  # the user's own code
            raise UnshiftError(
                f"The shift {name} failed on a float tensor of shape {tuple(shape)} ({first_line(error)})."
            ) from error
    if shifted.shape != shape:
        raise UnshiftError(f"The shift {name} changed the shape from {tuple(shape)} to {tuple(shifted.shape)}.")
    if not shifted.is_floating_point() or not shifted.isfinite().all():
        raise UnshiftError(f"The shift {name} must return finite floats, with pixels in 0..1.")
    return _to_pixels(shifted[0].float().permute(1, 2, 0).numpy())


def _to_pixels(floats: np.ndarray) -> Bytes:
    return (floats.clip(0, 1) * 255).round().astype(np.uint8)
