"""What a model's output means. Every softmax, argmax and loss on an output is here."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, kl_div

from unshift.errors import UnshiftError, unknown_name

KINDS = ("multiclass", "binary", "multilabel", "none")

Place = tuple[Any, ...]  # the keys and indices that lead into a model's output

_LEAST_PROBABILITY = 1e-30


class NotAClassifierError(UnshiftError):
    """With the task "none", such a model still serves the verbs that need no classes."""


class Task(str):
    """The kind of task, which is also its value as a string. `activated` if the model ends in its softmax or sigmoid.

    `logits` brings any output to one score a class, so a binary model has two. The other methods take those.
    `place` leads to the scores in an output that has other things first. A model of the kind "none" has no scores.
    """

    activated: bool
    place: Place

    def __new__(cls, kind: str = "multiclass", activated: bool = False, place: Place = ()) -> Self:
        if kind not in KINDS:
            raise unknown_name("task", kind, KINDS)
        task = super().__new__(cls, kind)
        task.activated, task.place = activated, place
        return task

    def require_classifier(self) -> None:
        if self == "none":
            raise not_a_classifier("has the task none")

    def scores(self, output: Any) -> Tensor:
        """The model's own scores, from whatever it returns, or from themselves."""
        return output if isinstance(output, Tensor) else scores_of(reduce(getitem, self.place, output))

    def logits(self, output: Any) -> Tensor:
        """(images, classes) float32 logits, from whatever the model returns."""
        self.require_classifier()
        scores = self.scores(output).float()
        if self.activated:
            log = scores.clamp(min=_LEAST_PROBABILITY).log()
            scores = log if self == "multiclass" else log - (1 - scores).clamp(min=_LEAST_PROBABILITY).log()
        if self == "binary":
            return _no_and_yes(scores.reshape(-1))
        return torch.atleast_2d(scores).flatten(1)  # a model's own `squeeze` drops a batch of one

    def choices(self, logits: Tensor) -> Tensor:
        """Logits as (images, questions, answers): one choice among the classes, or a yes or no for each label."""
        return _no_and_yes(logits) if self == "multilabel" else logits[:, None]

    def distributions(self, logits: Tensor) -> Tensor:
        """The probabilities of `choices`."""
        return self.choices(logits).softmax(2)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self == "multilabel" else logits.softmax(1)

    def decide(self, logits: Tensor) -> Tensor:
        """Each image's class index; or, with several labels an image, a row of booleans."""
        return logits > 0 if self == "multilabel" else logits.argmax(1)

    def confidence(self, logits: Tensor) -> Tensor:
        """The probability of each image's answer; with several labels, that of the least certain one."""
        return self.distributions(logits).amax(2).amin(1)

    def entropy(self, logits: Tensor) -> Tensor:
        choices = self.choices(logits)
        return -(choices.softmax(2) * choices.log_softmax(2)).sum(2).mean(1)

    def loss(self, logits: Tensor, labels: Tensor, *, label_smoothing: float = 0.0) -> Tensor:
        """The mean cross-entropy. `labels` are as `decide` gives them, or probabilities."""
        if self == "multilabel":
            return binary_cross_entropy_with_logits(logits, labels * (1 - label_smoothing) + label_smoothing / 2)
        return cross_entropy(logits, labels, label_smoothing=label_smoothing)

    def divergence(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        """The mean Kullback-Leibler divergence from a teacher's probabilities."""
        own, wanted = (self.choices(each).flatten(0, 1) for each in (logits, teacher_logits))
        return kl_div(own.log_softmax(1), wanted.softmax(1), reduction="batchmean")

    def centred(self, logits: Tensor) -> Tensor:
        """The logits without the constant that a softmax ignores."""
        return logits if self == "multilabel" else logits - logits.mean(1, keepdim=True)


def scores_of(output: Any) -> Tensor:
    """What is named `logits` in a model's output, or else its first tensor. `Task.scores` knows if that is right."""
    if isinstance(output, Tensor):
        return output
    if isinstance(logits := getattr(output, "logits", None), Tensor):
        return logits
    if isinstance(output, Mapping) and output:
        return scores_of(output.get("logits", next(iter(output.values()))))
    if isinstance(output, tuple | list) and output:
        return scores_of(output[0])
    raise not_a_classifier(f"returns a {type(output).__name__} without scores")


def not_a_classifier(cause: str) -> UnshiftError:
    return NotAClassifierError(
        f"The model {cause}; this takes an image classifier, with one row of scores for each image."
    )


def _no_and_yes(logits: Tensor) -> Tensor:
    return torch.stack([-logits, logits], dim=-1) / 2
