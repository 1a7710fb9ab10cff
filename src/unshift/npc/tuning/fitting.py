"""Gradient descent on the strengths: a shifted image should give what the plain model gives on the clean one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from unshift.npc.tuning.examples import Examples
from unshift.npc.tuning.objective import Objective
from unshift.npc.tuning.student import Student

_SHRINKAGE = 0.1
_LEAST_CLEAN, _MOST_CLEAN, _CLEAN_POWER = 0.08, 0.7, 8
_WARM_UP_STEPS = 10
_STEPS_BEFORE_CHOICE = 60
_STEPS_A_CHECK, _BATCHES_CHECKED = 40, 8
_PATIENCE, _LEAST_FALL = 3, 0.01  # the held-out loss must fall by this share in so many checks
_AVERAGED_SHARE = 0.125  # the result is a running average over about this share of the steps so far
_MOST_KEPT_VALUES = 2**28


class Schedule(NamedTuple):
    steps: int  # at most
    batch_size: int
    seed: int

    @property
    def images(self) -> int:
        return self.steps * self.batch_size


def fit(
    student: Student, training: Examples, held_out: Examples, schedule: Schedule, choose: Callable[[Student], None]
) -> Iterator[int]:
    """Yields the count of steps after each one, until the held-out loss stops falling. `choose` is called early on."""
    objective, size = student.objective, schedule.batch_size
    checked = held_out.first(_BATCHES_CHECKED * size)
    shifted, wanted = list(checked.shifted(size)), objective.of_plain(checked.clean(size))
    teacher, variance = _TeacherOutputs(objective, training), objective.variance(wanted)

    optimiser = torch.optim.Adam(student.parameter_groups(), betas=(0.9, 0.99), fused=True)
    scheduler = LambdaLR(optimiser, lambda step: min((step + 1) / _WARM_UP_STEPS, 1, 3 * (1 - step / schedule.steps)))
    trained = [weight for group in optimiser.param_groups for weight in group["params"]]
    averages, losses = [weight.detach().clone() for weight in trained], []
    choice = min(_STEPS_BEFORE_CHOICE, (schedule.steps + 2) // 3)
    earlier = student.earlier_steps
    patience = _PATIENCE + earlier // (_PATIENCE * _STEPS_A_CHECK)  # late progress is slow
    steps = range(earlier, earlier + schedule.steps)
    batches = training.random_batches(steps, size, schedule.seed, _clean_chances(student, training, size))
    for step, (indices, images) in enumerate(batches, start=1):
        loss = objective.loss(student(images), teacher(indices), variance) + _SHRINKAGE * student.own.square().mean()
        optimiser.zero_grad()
        loss.backward()
        if torch.nn.utils.clip_grad_norm_(trained, 1.0).isfinite():
            optimiser.step()
        scheduler.step()
        for average, weight in zip(averages, trained, strict=True):
            average.lerp_(weight.detach(), min(1, 1 / (_AVERAGED_SHARE * (earlier + step))))
        if step == choice and not earlier:
            choose(student)
        yield step
        if step > choice and step % _STEPS_A_CHECK == 0:
            with _replaced(trained, averages):
                losses.append(objective.loss(torch.cat([student(each) for each in shifted]), wanted, variance).item())
            if len(losses) > patience and min(losses[-patience:]) > (1 - _LEAST_FALL) * min(losses[:-patience]):
                break
    for average, weight in zip(averages, trained, strict=True):
        weight.data = average


def _clean_chances(student: Student, training: Examples, batch_size: int) -> np.ndarray:
    """The gate opens for clean images that look shifted, and harm falls on those. So they come clean most often."""
    ranks = student.shift_scores(training.clean(batch_size)).argsort().argsort().cpu().numpy() / len(training)
    return _LEAST_CLEAN + (_MOST_CLEAN - _LEAST_CLEAN) * ranks**_CLEAN_POWER


@contextmanager
def _replaced(weights: Sequence[Tensor], values: Sequence[Tensor]) -> Iterator[None]:
    own = [weight.data for weight in weights]
    for weight, value in zip(weights, values, strict=True):
        weight.data = value
    with torch.no_grad():
        yield
    for weight, value in zip(weights, own, strict=True):
        weight.data = value


class _TeacherOutputs:
    """The plain model's outputs for clean examples. Each is computed when needed, and kept if there is room."""

    def __init__(self, objective: Objective, examples: Examples) -> None:
        self.objective, self.examples = objective, examples
        self.kept: dict[int, Tensor] = {}

    def __call__(self, indices: Tensor) -> Tensor:
        rows = indices.tolist()
        if all(row in self.kept for row in rows):
            return torch.stack([self.kept[row] for row in rows])
        outputs = self.objective.of_plain([self.examples.inputs(self.examples.pixels[rows])])
        if len(self.kept) * outputs.shape[1] < _MOST_KEPT_VALUES:
            self.kept |= dict(zip(rows, outputs, strict=True))
        return outputs
