"""Tuning from start to end."""

import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from unshift.data.batches import Images
from unshift.data.loading import OnSkip
from unshift.data.sources import ImageSources
from unshift.errors import UnshiftError
from unshift.models.model import module_of, task_of
from unshift.modules import placement, shadow
from unshift.npc.bands import Bands, BandTransform
from unshift.npc.calibration import Calibration
from unshift.npc.corrected import for_model
from unshift.npc.inputs import input_batches
from unshift.npc.outputs import logits_for
from unshift.npc.record import TuningReport
from unshift.npc.shift_score import ImageStatistics, fit_detector
from unshift.npc.targets import sum_sorted_channels
from unshift.npc.tuning.budget import back_off
from unshift.npc.tuning.examples import Examples, is_small, read_pixels
from unshift.npc.tuning.fitting import Schedule, fit
from unshift.npc.tuning.pruning import drop_idle_sites
from unshift.npc.tuning.shifts import Shifts, as_list, resolve
from unshift.npc.tuning.student import Student
from unshift.progress import progress_bar

MIN_IMAGES = 32
_HELD_OUT_SHARE, _LEAST_HELD_OUT, _MOST_HELD_OUT = 0.2, 100, 600
_SEEN_PER_HELD_OUT = 12
_DEFAULT_STEPS, _MOST_EPOCHS = 1000, 12
_BAND_IMAGES, _BAND_QUANTILES = 256, 64
_DIRECTION_IMAGES, _MOST_FOR_A_DIRECTION = 2048, 128
_CLEAN_PER_ALIASED = 2
_READ_AT_ONCE = 64


def tune(
    model: nn.Module,
    calibration: Calibration,
    images: Images | ImageSources,
    *,
    shifts: Shifts = "all",
    seed: int = 0,
    steps: int | None = None,
    start: Calibration | None = None,
    progress: bool = False,
    workers: int | None = None,
    on_skip: OnSkip | None = None,
) -> Calibration:
    """A new calibration whose strengths undo `shifts` as far as they can, fitted to clean images without labels.

    It adds to "Non-Parametric Domain Adaptation Layer", whose strengths are set by hand, a fit by distillation.

    Args:
        model: a Model or an eager module.
        calibration: made for these weights by `calibrate`.
        images: at least 32 clean images, as for `calibrate`.
        shifts: "all", "held-out" (nothing that the corruption benchmarks test), or a list of names and callables.
            A callable takes a (1, channels, height, width) tensor of pixels in 0..1, and returns the shifted one.
        steps: default 1,000, or 12 passes over the images if that is fewer.
        start: a tuned calibration, for any model with such images, as a warm start. It takes far fewer steps.
        workers, on_skip: as for `calibrate`.

    Returns:
        A Calibration whose `.tuning` reports the gain under those synthetic shifts, on images that were held out.

    Example:
        >>> tuned = unshift.tune(model, unshift.calibrate(model, "train/"), "train/", shifts=["fog", "motion_blur"])
    """
    if steps is not None and steps < 1:
        raise UnshiftError(f"Tuning needs at least one step, not {steps}.")
    calibration = for_model(model, calibration)
    count, batches = input_batches(model, images, _READ_AT_ONCE, workers=workers, on_skip=on_skip)
    check_tuning(count, shifts)
    with torch.inference_mode(False), torch.enable_grad():
        training, held_out = split_examples(model, calibration, batches, shifts, seed)
        task, module = task_of(model, next(training.clean(2))), module_of(model)
        schedule = plan(training, steps, seed)
        # A short run gets a short check.
        held_out = held_out.first(max(schedule.images // _SEEN_PER_HELD_OUT, _LEAST_HELD_OUT))
        with progress_bar("Tuning", schedule.steps, show=progress) as advance:
            student = Student(module, task, prepare(calibration, training, schedule), seed)
            if start is not None:
                _require_like(start, student)
                student.warm_start(start)
            teacher_logits = logits_for(
                shadow(module), task, training.first(schedule.images).clean(schedule.batch_size)
            )
            for step in fit(student, training, teacher_logits, schedule):
                if step == schedule.steps // 2:  # the sites that stay have the other half to make up for the rest
                    drop_idle_sites(student)
                advance(1)
            tuned, verdict = back_off(module, task, student.fitted().compact(), held_out, schedule.batch_size)
    inherited = start.tuning.shifts if start and start.tuning else ()
    report = TuningReport(
        shifts=tuple(dict.fromkeys([*(shift.name for shift in training.shifts), *inherited])),
        seed=seed,
        steps=schedule.steps,
        held_out_images=len(held_out),
        **verdict._asdict(),
    )
    if not report.helps:
        warnings.warn(report.summary(), stacklevel=2)
    return replace(tuned, tuning=report)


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


def plan(training: Examples, steps: int | None, seed: int) -> Schedule:
    batch_size = 32 if is_small(training.preprocessing.size) else 8
    steps = steps or min(_DEFAULT_STEPS, _MOST_EPOCHS * len(training) // batch_size)
    return Schedule(steps, batch_size, seed)


@torch.no_grad()
def prepare(calibration: Calibration, training: Examples, schedule: Schedule) -> Calibration:
    """The calibration with what a student needs: the input's targets, and a detector for its gate."""
    # Fitted again without the held-out images, which would otherwise look cleaner to the gate than new ones will.
    statistics = ImageStatistics(training.preprocessing.channels).to(training.device)
    count = min(_DIRECTION_IMAGES, schedule.images) // len(training.shifts)
    few = training.first(min(max(count, schedule.batch_size), _MOST_FOR_A_DIRECTION))
    groups: list[Iterable[Tensor]] = [_clean_and_aliased(training, schedule.batch_size)]
    groups += [replace(few, shifts=[shift]).shifted(schedule.batch_size) for shift in training.shifts]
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
        sum_sorted_channels(transform.sizes(transform.coefficients(batch)), _BAND_QUANTILES)
        for batch in sample.clean(schedule.batch_size)
    ]
    sizes = (torch.stack(sums).sum(0) / len(sample)).float().cpu()
    floor = 0.1 * sizes.std(1) + 1e-4 * extreme
    return Bands(sizes + floor[:, None], pedestal, floor)


def _require_like(start: Calibration, student: Student) -> None:
    if not isinstance(start, Calibration) or start.gate is None or start.bands is None:
        raise UnshiftError("Tuning can start only from a tuned Calibration that corrects its input.")
    theirs = (start.gate.hidden.shape, start.gate.output.shape, len(start.bands.targets))
    if theirs != (student.hidden.shape, student.output.shape, student.widths[0]):
        raise UnshiftError(
            f"The calibration to start from is for images of shape {start.origin.image_shape}, "
            f"too unlike these of {student.calibration.origin.image_shape}."
        )
