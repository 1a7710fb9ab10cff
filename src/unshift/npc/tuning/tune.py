"""Tuning from start to end."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import torch
from torch import nn

from unshift.data.batches import Images
from unshift.data.loading import OnSkip
from unshift.data.sources import ImageSources
from unshift.errors import UnshiftError
from unshift.modules import placement
from unshift.npc.calibration import Calibration
from unshift.npc.corrected import for_model
from unshift.npc.inputs import input_batches
from unshift.npc.ready import ready_calibration
from unshift.npc.record import TuningReport
from unshift.npc.tuning.budget import restrain
from unshift.npc.tuning.examples import is_small
from unshift.npc.tuning.fitting import fit
from unshift.npc.tuning.objective import Features, Scores
from unshift.npc.tuning.preparation import check_tuning, judges, new_student, plan, split_examples
from unshift.npc.tuning.pruning import choose_terms
from unshift.npc.tuning.shifts import Shifts, as_list
from unshift.npc.tuning.student import Student
from unshift.progress import progress_bar

WARM_START = "timm/resnet18.a1_in1k"
_READ_AT_ONCE = 64


def tune(
    model: nn.Module,
    calibration: Calibration,
    images: Images | ImageSources,
    *,
    shifts: Shifts = "all",
    seed: int = 0,
    steps: int | None = None,
    start: Calibration | Literal["auto"] | None = "auto",
    features: str | None = None,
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
        steps: the most to take; default 600, or 1,000 for small images, and half of that after a warm start.
            Tuning stops sooner after 12 passes over the images, or when its loss on held-out ones stops falling.
        start: a tuned calibration, for any model with such images, as a warm start. "auto" is the one that ships, for
            colour photos under all shifts; None starts from nothing. A Calibration of the same weights and size is
            continued, with its sites and all their strengths, and its steps count in the report.
        features: the name of a submodule, as `named_modules` gives it. Its output is then matched in place of class
            scores, so the model may be a detector, a segmenter or an embedding model.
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
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(placement(model)[0].type, enabled=False):
        training, held_out = split_examples(model, calibration, batches, shifts, seed)
        resumes = isinstance(start, Calibration) and _is_resumable(start, calibration)
        start = _warm_start(start, calibration, shifts)
        example, schedule = next(training.clean(2)), plan(training, steps, seed, warm=start is not None)
        objective = Scores(model, example) if features is None else Features(model, example, features)
        with progress_bar("Tuning", schedule.steps, show=progress) as advance:
            student = new_student(Student, objective, calibration, training, schedule)
            if start is not None:
                (student.resume if resumes else student.warm_start)(start)
            taken = len([advance(1) for _ in fit(student, training, held_out, schedule, choose_terms)])
            judged = judges(held_out, (student.earlier_steps + taken) * schedule.batch_size)
            verdict = restrain(student, judged, schedule.batch_size)
            if not verdict.helps and len(judged) < len(held_out):  # a short check can miss a gain of a few points
                judged, verdict = held_out, restrain(student, held_out, schedule.batch_size)
            advance(schedule.steps - taken)
    inherited = start.tuning.shifts if start and start.tuning else ()
    report = TuningReport(
        shifts=tuple(dict.fromkeys([*(shift.name for shift in training.shifts), *inherited])),
        seed=seed,
        steps=student.earlier_steps + taken,
        held_out_images=len(judged),
        features=features,
        **verdict._asdict(),
    )
    if not report.helps:
        warnings.warn(report.summary(), stacklevel=2)
        student.active = []
    tuned = replace(student.fitted().compact(), tuning=report)
    return tuned if report.helps else replace(tuned, gate=None)


def _warm_start(start: Calibration | str | None, calibration: Calibration, shifts: Shifts) -> Calibration | None:
    shape = calibration.origin.image_shape
    if start == "auto":
        # The shipped gate has seen every shift, which would spoil a test of those that the caller leaves out.
        shipped = ready_calibration(WARM_START) if "all" in as_list(shifts) else None
        return shipped if shipped and _alike(shipped.origin.image_shape, shape) else None
    if start is None:
        return None
    if not isinstance(start, Calibration) or start.gate is None or start.bands is None:
        raise UnshiftError("Tuning can start only from a tuned Calibration that corrects its input.")
    if not _alike(start.origin.image_shape, shape):
        raise UnshiftError(
            f"The calibration to start from is for images of shape {start.origin.image_shape}, "
            f"too unlike these of {shape}."
        )
    return start


def _is_resumable(start: Calibration, calibration: Calibration) -> bool:
    theirs, ours = start.origin, calibration.origin
    return start.tuning is not None and (theirs.weights, theirs.image_shape) == (ours.weights, ours.image_shape)


def _alike(one: Sequence[int], other: Sequence[int]) -> bool:
    return one[0] == other[0] and is_small(one[1:]) == is_small(other[1:])
