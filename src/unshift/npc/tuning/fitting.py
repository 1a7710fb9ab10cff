"""Gradient descent on the strengths: a shifted image should give what the plain model gives on the clean one."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from unshift.npc.tuning.examples import Examples
from unshift.npc.tuning.pruning import drop_idle_sites
from unshift.npc.tuning.student import Student

_TEMPERATURE = 2.0
_LOGIT_WEIGHT = 1.0
_PIXEL_WEIGHT = 1.0
_SHRINKAGE = 0.1
_WARM_UP_STEPS = 10
_PRUNE_AT = 0.5


@dataclass(frozen=True)
class Schedule:
    input_steps: int  # on pixels alone, which teaches the gate and the input site without running the model
    model_steps: int
    batch_size: int
    seed: int


def fit(
    student: Student, examples: Examples, answers: Tensor, schedule: Schedule, advance: Callable[[int], None]
) -> None:
    """`answers` are the plain model's logits for the clean examples."""
    logit_variance = _centred(answers).var(0).mean() + 1e-12
    total = schedule.input_steps + schedule.model_steps
    for steps, input_only in ((range(schedule.input_steps), True), (range(schedule.input_steps, total), False)):
        optimiser = torch.optim.Adam(student.parameter_groups(), betas=(0.9, 0.99))
        pace = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step, count=max(len(steps), 1): _pace(step / count, step)
        )  # type: ignore[misc]
        for step, pair in enumerate(examples.pairs(steps, schedule.batch_size, schedule.seed), start=1):
            restored, logits = student(pair.shifted, input_only=input_only)
            loss = _PIXEL_WEIGHT * _pixel_loss(restored - pair.clean, pair.clean)
            loss = loss + _SHRINKAGE * student.own.square().mean()
            if logits is not None:
                loss = loss + _answer_loss(logits, answers[pair.indices], logit_variance)
            optimiser.zero_grad()
            loss.backward()
            trained = [weight for group in optimiser.param_groups for weight in group["params"]]
            if torch.nn.utils.clip_grad_norm_(trained, 1.0).isfinite():
                optimiser.step()
            pace.step()
            if not input_only and step == round(_PRUNE_AT * len(steps)):
                drop_idle_sites(student)
            advance(1)


def _pace(done: float, step: int) -> float:
    return min((step + 1) / _WARM_UP_STEPS, 1, 2 * (1 - done))


def _answer_loss(logits: Tensor, answers: Tensor, logit_variance: Tensor) -> Tensor:
    """Distillation, and the logits' squared error: it still speaks where the plain model is certain."""
    soft, wanted = (logits / _TEMPERATURE).log_softmax(1), (answers / _TEMPERATURE).softmax(1)
    divergence = _TEMPERATURE * kl_div(soft, wanted, reduction="batchmean")
    return divergence + _LOGIT_WEIGHT * _centred(logits - answers).square().mean() / logit_variance


def _pixel_loss(error: Tensor, clean: Tensor) -> Tensor:
    """Edges count most, as they do to a classifier. The root keeps the worst images from ruling."""
    per_image = sum(part.square().mean((1, 2, 3)) for part in (error.diff(dim=2), error.diff(dim=3), 0.5 * error))
    return (per_image / (clean.var() + 1e-12) + 0.01).sqrt().mean()


def _centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(1, keepdim=True)
