"""Telling a stream method's collapse into a few classes from a stream that has few classes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from unshift.collapse import has_collapsed, spread
from unshift.models.task import Task

_WINDOW = 128  # the latest answers that are judged
_LEAST_JUDGED = 64
_SUSPECT_SPREAD = 0.8
_OVERTURNED_SHARE = 0.25
_DOUBLING = 2048  # images, after which twice the spread is expected again
_UNKNOWN = -1.0


class CollapseWarning(UserWarning):
    """Tent's answers have crowded into a few classes."""


class CollapseWatch:
    """Compares a method's latest answers with those of reference models that took no steps.

    It has collapsed if its answers spread over far fewer classes than a reference's, and it overturns answers of which
    that reference is sure. On a stream that has few classes, the sure answers lie in those too. The references run
    only while the spread is lower than expected, so a healthy stream costs nothing.
    """

    def __init__(self, references: int) -> None:
        self.answers = torch.full((1 + references, _WINDOW), _UNKNOWN, dtype=torch.float64)  # the method's first
        self.confidences = torch.zeros_like(self.answers)
        self.expected = torch.tensor(float(_WINDOW))

    def observe(self, task: Task, logits: Tensor, references: Callable[[], Sequence[Tensor]]) -> None:
        """Take a batch's logits. `references` computes each reference's for the same batch."""
        answers = torch.full((len(self.answers), len(logits)), _UNKNOWN, dtype=torch.float64)
        confidences = torch.zeros_like(answers)
        answers[0] = _answers(task, logits)
        _, questions, options = task.choices(logits).shape
        self.expected.mul_(2 ** min(len(logits) / _DOUBLING, 8)).clamp_(max=min(options**questions, _WINDOW))

        latest = _appended(self.answers[0], answers[0])
        latest = latest[latest != _UNKNOWN]
        if len(latest) >= _LEAST_JUDGED and _spread_of(latest) < _SUSPECT_SPREAD * min(
            float(self.expected), len(latest)
        ):
            for row, reference in enumerate(references(), start=1):
                answers[row], confidences[row] = _answers(task, reference), task.confidence(reference).cpu()
        self.answers.copy_(_appended(self.answers, answers))
        self.confidences.copy_(_appended(self.confidences, confidences))
        if (self.answers != _UNKNOWN).all():
            self.expected.fill_(max(map(_spread_of, self.answers[1:])))

    @property
    def spread(self) -> float:
        return _spread_of(self.answers[0, self.answers[0] != _UNKNOWN])

    @property
    def collapsed(self) -> bool:
        compared = (self.answers != _UNKNOWN).all(0)
        if compared.sum() < _LEAST_JUDGED:
            return False
        own, *references = self.answers[:, compared]
        for answers, confidences in zip(references, self.confidences[1:, compared], strict=True):
            overturned = (answers != own)[confidences >= confidences.median()].float().mean()
            if has_collapsed(_counts(own), _spread_of(answers)) and overturned >= _OVERTURNED_SHARE:
                return True
        return False


def _answers(task: Task, logits: Tensor) -> Tensor:
    """One number for each image's answer: its class, or a hash of its labels."""
    decided = task.decide(logits).cpu().double()
    if decided.ndim == 1:
        return decided
    weights = torch.randint(2**32, decided.shape[1:], generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return decided @ weights


def _appended(window: Tensor, new: Tensor) -> Tensor:
    return torch.cat([window, new], dim=-1)[..., -_WINDOW:]


def _counts(answers: Tensor) -> Tensor:
    return answers.unique(return_counts=True)[1]


def _spread_of(answers: Tensor) -> float:
    return spread(_counts(answers))
