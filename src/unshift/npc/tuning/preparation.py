"""What comes before tuning's first step: its examples, its schedule and its student."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from unshift.corruptions.families import FAMILIES
from unshift.errors import UnshiftError
from unshift.modules import placement
from unshift.npc.bands import Bands, BandTransform
from unshift.npc.calibration import Calibration
from unshift.npc.shift_score import ImageStatistics, fit_detector
from unshift.npc.targets import sum_sorted_channels
from unshift.npc.tuning.examples import Examples, is_small, read_pixels
from unshift.npc.tuning.fitting import Schedule
from unshift.npc.tuning.objective import Objective
from unshift.npc.tuning.shifts import Shifts, as_list, resolve
from unshift.npc.tuning.student import Student
from unshift.npc.tuning.terms import find_terms

MIN_IMAGES = 32
_HELD_OUT_SHARE, _LEAST_HELD_OUT, _MOST_HELD_OUT = 0.2, 100, 600
_SEEN_PER_HELD_OUT = 12
_SMALL_STEPS, _PHOTO_STEPS, _MOST_EPOCHS = 1000, 600, 12
_BAND_IMAGES, _BAND_QUANTILES = 256, 64
_MOMENT_BATCHES = 16
_DIRECTION_IMAGES, _MOST_FOR_A_DIRECTION = 2048, 128
_CLEAN_PER_ALIASED = 2


def check_tuning(image_count: int | None, shifts: Shifts) -> None:
    """What can be refused before any image is read."""
    as_list(shifts)
    if image_count is not None and image_count < MIN_IMAGES:
        raise UnshiftError(f"Tuning needs at least {MIN_IMAGES} images, and there are {image_count}; 1,000 is plenty.")


def split_examples(
    model: nn.Module, calibration: Calibration, batches: Iterable[Tensor], shifts: Shifts, seed: int
) -> tuple[Examples, Examples]:
    """The examples to fit to and those to hold out, once everything that could fail later has been tried."""
    preprocessing = calibration.preprocessing
    if preprocessing is None:
        raise UnshiftError("Tuning needs to know the images' normalisation; pass mean and std to calibrate.")
    if preprocessing.channels not in (1, 3):
        raise UnshiftError(f"Tuning shifts grey or colour images, and these have {preprocessing.channels} channels.")
    pixels = read_pixels(batches, preprocessing, seed)
    check_tuning(len(pixels), shifts)
    resolved = resolve(shifts, *pixels[0].shape)
    for shift in resolved:
        shift.apply(pixels[0], np.random.default_rng(seed))
    held = min(math.ceil(_HELD_OUT_SHARE * len(pixels)), _MOST_HELD_OUT)
    device = placement(model)[0]
    training = Examples(np.stack(pixels[held:]), preprocessing, resolved, device)
    return training, replace(training, pixels=np.stack(pixels[:held]))


def plan(training: Examples, steps: int | None, seed: int, warm: bool = False) -> Schedule:
    batch_size, usual = (32, _SMALL_STEPS) if is_small(training.preprocessing.size) else (8, _PHOTO_STEPS)
    steps = steps or min(usual // 2 if warm else usual, _MOST_EPOCHS * len(training) // batch_size)
    return Schedule(steps, batch_size, seed)


def judges(held_out: Examples, images_seen: int) -> Examples:
    """Those on which the harm is measured. A short run gets a short check."""
    return held_out.first(max(images_seen // _SEEN_PER_HELD_OUT, _LEAST_HELD_OUT))


def new_student(
    kind: type[Student], objective: Objective, calibration: Calibration, training: Examples, schedule: Schedule
) -> Student:
    prepared, few = prepare(calibration, training, schedule), training.first(_MOMENT_BATCHES * schedule.batch_size)
    return kind(objective, prepared, find_terms(objective, prepared, few.clean(schedule.batch_size)), schedule.seed)


@torch.no_grad()
def prepare(calibration: Calibration, training: Examples, schedule: Schedule) -> Calibration:
    """The calibration with what a student needs: the input's targets, and a detector for its gate."""
    # Fitted again without the held-out images, which would otherwise look cleaner to the gate than new ones will.
    statistics = ImageStatistics(training.preprocessing.channels).to(training.device)
    shifts = [shift for shift in training.shifts if shift.name not in FAMILIES]  # a family has no one direction
    count = min(_DIRECTION_IMAGES, schedule.images) // max(len(shifts), 1)
    few = training.first(min(max(count, schedule.batch_size), _MOST_FOR_A_DIRECTION))
    groups: list[Iterable[Tensor]] = [_clean_and_aliased(training, schedule.batch_size)]
    groups += [replace(few, shifts=[shift]).shifted(schedule.batch_size) for shift in shifts]
    clean, *shifted = (torch.cat([statistics(batch) for batch in batches]).cpu() for batches in groups)
    detector = fit_detector(clean, shifted)
    return replace(calibration, detector=detector, bands=_calibrate_bands(training, schedule))


def _clean_and_aliased(training: Examples, batch_size: int) -> Iterator[Tensor]:
    """Photos are often shrunk without smoothing, as OpenCV does. The score must not take that for faint noise."""
    yield from training.clean(batch_size)
    if not is_small([side // 2 for side in training.preprocessing.size]):
        for batch in training.first(len(training) // _CLEAN_PER_ALIASED).clean(batch_size):
            yield batch[..., ::2, ::2]


def _calibrate_bands(training: Examples, schedule: Schedule) -> Bands:
    preprocessing = training.preprocessing
    side = 4 if is_small(preprocessing.size) else 8
    extreme = max(
        max(abs(mean), abs(1 - mean)) / std for mean, std in zip(preprocessing.mean, preprocessing.std, strict=True)
    )
    pedestal = torch.zeros(preprocessing.channels * side**2)
    pedestal[:: side**2] = 1.5 * extreme * side * math.sqrt(preprocessing.channels)
    transform = BandTransform(preprocessing.channels, pedestal, torch.zeros_like(pedestal)).to(training.device)
    sample = training.first(_BAND_IMAGES)
    sums = [
        sum_sorted_channels(transform.sizes(transform.coefficients(batch)).flatten(2), _BAND_QUANTILES)
        for batch in sample.clean(schedule.batch_size)
    ]
    sizes = (torch.stack(sums).sum(0) / len(sample)).float().cpu()
    floor = 0.1 * sizes.std(1) + 1e-4 * extreme
    return Bands(sizes + floor[:, None], pedestal, floor)
