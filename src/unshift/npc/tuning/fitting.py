"""Gradient descent on the strengths: a shifted image should give what the plain model gives on the clean one."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from unshift.models.task import Task
from unshift.npc.tuning.examples import Examples
from unshift.npc.tuning.student import Student

_TEMPERATURE = 2.0
_LOGIT_WEIGHT = 1.0
_SHRINKAGE = 0.1
_WARM_UP_STEPS = 10


class Schedule(NamedTuple):
    steps: int
    batch_size: int
    seed: int

    @property
    def images(self) -> int:
        return self.steps * self.batch_size


def fit(student: Student, examples: Examples, teacher_logits: Tensor, schedule: Schedule) -> Iterator[int]:
    """Yields the count of steps after each one. `teacher_logits` are the plain model's, for the clean examples."""
    logit_variance = student.task.centred(teacher_logits).var(0).mean() + 1e-12
    optimiser = torch.optim.Adam(student.parameter_groups(), betas=(0.9, 0.99))
    trained = [weight for group in optimiser.param_groups for weight in group["params"]]
    scheduler = LambdaLR(optimiser, lambda step: min((step + 1) / _WARM_UP_STEPS, 1, 1.5 * (1 - step / schedule.steps)))
    for step, (indices, shifted) in enumerate(examples.random_batches(*schedule), start=1):
        shrinkage = _SHRINKAGE * student.own.square().mean()
        loss = _distillation(student.task, student(shifted), teacher_logits[indices], logit_variance) + shrinkage
        optimiser.zero_grad()
        loss.backward()
        if torch.nn.utils.clip_grad_norm_(trained, 1.0).isfinite():
            optimiser.step()
        scheduler.step()
        yield step


def _distillation(task: Task, logits: Tensor, teacher_logits: Tensor, logit_variance: Tensor) -> Tensor:
    """The usual divergence, and the logits' squared error: it still speaks where the plain model is certain."""
    divergence = _TEMPERATURE * task.divergence(logits / _TEMPERATURE, teacher_logits / _TEMPERATURE)
    return divergence + _LOGIT_WEIGHT * task.centred(logits - teacher_logits).square().mean() / logit_variance
