"""The three benchmarks: which corruptions each has, and their constants at each severity."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from numpy.random import Generator

from unshift.corruptions import blur, digital, geometry, noise, strokes, weather
from unshift.corruptions.pictures import Picture
from unshift.errors import UnshiftError, unknown_name

Corruption = Callable[[Picture, Generator], Picture]

_FOR_TUNING = ("speckle_noise", "gaussian_blur", "spatter", "saturate")


@dataclass(frozen=True)
class Suite:
    name: str
    levels: Mapping[str, list[Corruption]]  # for each name, one corruption a severity
    severities: tuple[int | None, ...] = (1, 2, 3, 4, 5)
    tuning: tuple[str, ...] = _FOR_TUNING

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.levels)

    @property
    def test(self) -> tuple[str, ...]:
        """The corruptions that the benchmark scores."""
        return tuple(name for name in self.levels if name not in self.tuning)

    @property
    def parts(self) -> list[tuple[str, int | None]]:
        """Every name with every severity."""
        return list(product(self.names, self.severities))

    def corruption(self, name: str, severity: int | None) -> Corruption:
        if name not in self.names:
            if homes := [suite.name for suite in SUITES.values() if name in suite.names]:
                raise UnshiftError(f"The {self.name} suite has no {name}; it is in {' and '.join(homes)}.")
            raise unknown_name("corruption", name, self.names)
        if severity not in self.severities:
            allowed = "no severities" if self.severities == (None,) else "severities 1 to 5"
            raise UnshiftError(f"The severity cannot be {severity!r}, as the {self.name} suite has {allowed}.")
        return self.levels[name][self.severities.index(severity)]


def suite_named(name: str) -> Suite:
    if name not in SUITES:
        raise unknown_name("suite", name, SUITES)
    return SUITES[name]


def suite_for(height: int, width: int, channels: int) -> str:
    """The suite whose constants were made for images most like these."""
    if channels == 1 and max(height, width) <= 32:
        return "mnist"
    return "cifar10" if min(height, width) <= 64 else "imagenet"


def _levels(function: Callable[..., Picture], *settings: Any, **shared: Any) -> list[Corruption]:
    """One corruption for each setting, which is the function's constant or a tuple of them."""

    def bind(constants: tuple[Any, ...]) -> Corruption:
        return lambda x, rng: function(x, rng, *constants, **shared)

    return [bind(setting if isinstance(setting, tuple) else (setting,)) for setting in settings]


_IMAGENET = {
    "gaussian_noise": _levels(noise.gaussian_noise, 0.08, 0.12, 0.18, 0.26, 0.38),
    "shot_noise": _levels(noise.shot_noise, 60, 25, 12, 5, 3),
    "impulse_noise": _levels(noise.impulse_noise, 0.03, 0.06, 0.09, 0.17, 0.27),
    "defocus_blur": _levels(blur.defocus_blur, (3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)),
    "glass_blur": _levels(blur.glass_blur, (0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)),
    "motion_blur": _levels(blur.motion_blur, (10, 3), (15, 5), (15, 8), (15, 12), (20, 15)),
    "zoom_blur": _levels(blur.zoom_blur, (0.01, 12), (0.01, 16), (0.02, 11), (0.02, 13), (0.03, 11)),
    "snow": _levels(
        weather.snow,
        (0.1, 0.3, 3, 0.5, 10, 4, 0.8),
        (0.2, 0.3, 2, 0.5, 12, 4, 0.7),
        (0.55, 0.3, 4, 0.9, 12, 8, 0.7),
        (0.55, 0.3, 4.5, 0.85, 12, 8, 0.65),
        (0.55, 0.3, 2.5, 0.85, 12, 12, 0.55),
    ),
    "frost": _levels(
        weather.frost, (1, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75), crystal_size=36, grain_sd=0.11
    ),
    "fog": _levels(weather.fog, (1.5, 2), (2, 2), (2.5, 1.7), (2.5, 1.5), (3, 1.4), side=256),
    "brightness": _levels(digital.brightness, 0.1, 0.2, 0.3, 0.4, 0.5),
    "contrast": _levels(digital.contrast, 0.4, 0.3, 0.2, 0.1, 0.05),
    "elastic_transform": _levels(
        geometry.elastic_transform,
        (2, 0.7, 0.1),
        (2, 0.08, 0.2),
        (0.05, 0.01, 0.02),
        (0.07, 0.01, 0.02),
        (0.12, 0.01, 0.02),
        unit=244 / 224,  # the published constants are multiples of 244, on images of 224
    ),
    "pixelate": _levels(digital.pixelate, 0.6, 0.5, 0.4, 0.3, 0.25),
    "jpeg_compression": _levels(digital.jpeg_compression, 25, 18, 15, 10, 7),
    "speckle_noise": _levels(noise.speckle_noise, 0.15, 0.2, 0.35, 0.45, 0.6),
    "gaussian_blur": _levels(blur.gaussian_blur, 1, 2, 3, 4, 6),
    "spatter": [
        *_levels(weather.water, (0.65, 0.3, 4, 0.69, 0.6), (0.65, 0.3, 3, 0.68, 0.6), (0.65, 0.3, 2, 0.68, 0.5)),
        *_levels(weather.mud, (0.65, 0.3, 1, 0.65, 1.5), (0.67, 0.4, 1, 0.65, 1.5)),
    ],
    "saturate": _levels(digital.saturate, (0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2)),
}

_CIFAR10 = {
    "gaussian_noise": _levels(noise.gaussian_noise, 0.04, 0.06, 0.08, 0.09, 0.1),
    "shot_noise": _levels(noise.shot_noise, 500, 250, 100, 75, 50),
    "impulse_noise": _levels(noise.impulse_noise, 0.01, 0.02, 0.03, 0.05, 0.07),
    "defocus_blur": _levels(blur.defocus_blur, (0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)),
    "glass_blur": _levels(blur.glass_blur, (0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)),
    "motion_blur": _levels(blur.motion_blur, (6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)),
    "zoom_blur": _levels(blur.zoom_blur, (0.01, 7), (0.01, 12), (0.01, 16), (0.01, 21), (0.01, 26)),
    "snow": _levels(
        weather.snow,
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    ),
    "frost": _levels(
        weather.frost, (1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45), crystal_size=9, grain_sd=0.19
    ),
    "fog": _levels(weather.fog, (0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75), side=32),
    "brightness": _levels(digital.brightness, 0.05, 0.1, 0.15, 0.2, 0.3),
    "contrast": _levels(digital.contrast, 0.75, 0.5, 0.4, 0.3, 0.15),
    "elastic_transform": _levels(
        geometry.elastic_transform,
        (0, 0, 0.08),
        (0.05, 0.2, 0.07),
        (0.08, 0.06, 0.06),
        (0.1, 0.04, 0.05),
        (0.1, 0.03, 0.03),
    ),
    "pixelate": _levels(digital.pixelate, 0.95, 0.9, 0.85, 0.75, 0.65),
    "jpeg_compression": _levels(digital.jpeg_compression, 80, 65, 58, 50, 40),
    "speckle_noise": _levels(noise.speckle_noise, 0.06, 0.1, 0.12, 0.16, 0.2),
    "gaussian_blur": _levels(blur.gaussian_blur, 0.4, 0.6, 0.7, 0.8, 1),
    "spatter": [
        *_levels(weather.water, (0.62, 0.1, 0.7, 0.7, 0.5), (0.65, 0.1, 0.8, 0.7, 0.5), (0.65, 0.3, 1, 0.69, 0.5)),
        *_levels(weather.mud, (0.65, 0.1, 0.7, 0.69, 0.6), (0.65, 0.1, 0.5, 0.68, 0.6)),
    ],
    "saturate": _levels(digital.saturate, (0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)),
}

_MNIST = {
    "shot_noise": _levels(noise.shot_noise, 3),
    "impulse_noise": _levels(noise.impulse_noise, 0.17),
    "glass_blur": _levels(blur.glass_blur, (0.7, 1, 2), swap=True),
    "motion_blur": _levels(blur.motion_blur, (10, 3)),
    "shear": _levels(geometry.shear, 0.4),
    "scale": _levels(geometry.scale, 0.7),
    "rotate": _levels(geometry.rotate, 0.4),
    "brightness": _levels(digital.brightness, 0.5),
    "translate": _levels(geometry.translate, 3 / 28),
    "stripe": _levels(strokes.stripe, ()),
    "fog": _levels(weather.fog, (3, 1.4), side=256),
    "spatter": _levels(weather.mud, (0.65, 0.3, 1, 0.65, 1.5), colour=(63, 63, 63)),
    "dotted_line": _levels(strokes.dotted_line, ()),
    "zigzag": _levels(strokes.zigzag, ()),
    "canny_edges": _levels(strokes.canny_edges, ()),
}

SUITES = {
    suite.name: suite
    for suite in (
        Suite("imagenet", _IMAGENET),
        Suite("cifar10", _CIFAR10),
        Suite("mnist", _MNIST, severities=(None,), tuning=()),
    )
}
