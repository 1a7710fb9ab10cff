"""Slips in an input pipeline that can be undone exactly: each is tried, and named only if it ends the drift."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch

from unshift.data.imageset import ImageSet
from unshift.data.pixels import Pixels, to_levels
from unshift.drift.comparison import LEAST_SIZES, Baseline, Comparison
from unshift.evidence.duplicates import firsts
from unshift.evidence.rules import RULES
from unshift.evidence.scan import Scan, Scanner
from unshift.evidence.traits import TRAITS

_IMAGES_SCREENED, _IMAGES_CONFIRMED = 24, 100
_FINALISTS = 2
_LEAST_RANGE_CHANGE = 0.1  # of the whole range


class Fix(NamedTuple):
    name: str
    change: str  # what happened to the images, after "they are"
    action: str  # what undoes it
    apply: Callable[[Pixels], Pixels]


def _turn(name: str, quarters: int, change: str, action: str) -> Fix:
    return Fix(name, change, f"turn them {action}", partial(np.rot90, k=quarters))


_SWAP = Fix(
    "swap-channels",
    "stored with red and blue swapped",
    "swap their red and blue channels (OpenCV reads and writes BGR)",
    partial(np.flip, axis=2),
)
_FIXES = (
    _turn("turn-clockwise", -1, "turned on their side", "by 90 degrees clockwise"),
    _turn("turn-anticlockwise", 1, "turned on their side", "by 90 degrees anticlockwise"),
    _turn("turn-around", 2, "turned upside down", "by 180 degrees"),
    Fix("invert", "inverted, like a negative", "invert their values", lambda pixels: 255 - pixels),
)


def find_fix(scanner: Scanner, images: ImageSet, scan: Scan, baseline: Baseline, found: Comparison) -> Fix | None:
    """The fix after which the images no longer differ from the reference, if there is one."""
    task, rows = scanner.model.task, firsts(found.groups)
    quiet, preprocessing = scanner.quiet(), scanner.model.preprocessing
    if len(rows) < _IMAGES_SCREENED // 2:  # so few would pass for the reference whatever was done to them
        return None
    if len(set(preprocessing.size)) == 1:  # a square can be turned after it was cut out, so each is decoded once
        read = images.read
        images = replace(images, read=cache(lambda at: preprocessing.fit(read(at))))

    def compared(fix: Fix | None, count: int) -> Comparison:
        if fix is None:
            return baseline.compare(scan[rows[:count]], task)
        fixed = fixed_images(images, fix, preprocessing.pixel_max)
        return baseline.compare(quiet.read(fixed, scan.indices[rows[:count]].tolist()), task)

    def may_cure(fix: Fix) -> bool:
        few = fixed_images(images, fix, preprocessing.pixel_max).subset(scan.indices[rows[:_IMAGES_SCREENED]].tolist())
        left = baseline.statistics_effect(scanner.statistics(scanner.model.preprocess(few).cpu().float()))
        return left.size < RULES.clear_change * LEAST_SIZES["statistics"] or left.p_value > RULES.level

    candidates = [*[_SWAP] * (preprocessing.channels == 3), *_FIXES, *_rescaling(scan, baseline, found)]
    screened = {fix: compared(fix, _IMAGES_SCREENED).distance for fix in filter(may_cure, candidates)}
    most = (1 + RULES.most_left) / 2 * compared(None, _IMAGES_SCREENED).distance  # half way, as so few are noisy
    finalists = sorted((fix for fix in screened if screened[fix] < most), key=screened.__getitem__)
    before = compared(None, _IMAGES_CONFIRMED).distance
    outcomes = [(fix, compared(fix, _IMAGES_CONFIRMED)) for fix in finalists[:_FINALISTS]]
    cured = [(fix, after.distance) for fix, after in outcomes if not after.drifted]
    fix, left = min(cured, key=lambda pair: pair[1], default=(None, 0.0))
    return fix if left < RULES.most_left * before else None


def fixed_images(images: ImageSet, fix: Fix, pixel_max: float | None) -> ImageSet:
    return replace(images, read=lambda at: np.ascontiguousarray(fix.apply(to_levels(images.read(at), pixel_max))))


def _rescaling(scan: Scan, baseline: Baseline, found: Comparison) -> list[Fix]:
    """The straight line that takes the images' usual black and white to the reference's, if those differ."""
    ends = torch.tensor([TRAITS.index("black"), TRAITS.index("white")])
    black, white = (255 * scan.traits[:, ends].mean(0)).tolist()
    wanted_black, wanted_white = (255 * found.weights @ baseline.scan.traits[:, ends]).tolist()
    if white - black < 0.5 or max(abs(black - wanted_black), abs(white - wanted_white)) < 255 * _LEAST_RANGE_CHANGE:
        return []
    gain = (wanted_white - wanted_black) / (white - black)
    offset = round(wanted_black - gain * black)
    if abs(offset) < 255 * _LEAST_RANGE_CHANGE / 2:
        gain, offset = wanted_white / white, 0
    change = (
        f"in another range, about {black:.0f} to {white:.0f} of 255 "
        f"where the reference has {wanted_black:.0f} to {wanted_white:.0f}"
    )
    moved = f" and {'add' if offset > 0 else 'subtract'} {abs(offset)}" if offset else ""

    def apply(pixels: Pixels) -> Pixels:
        return (pixels.astype(np.float32) * gain + offset).clip(0, 255)

    return [Fix("rescale", change, f"multiply their values by about {gain:.3g}{moved}", apply)]
