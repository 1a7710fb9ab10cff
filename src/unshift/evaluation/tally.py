"""What a run has found so far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unshift.evaluation.streams import Streams
from unshift.models.task import Task

UNSEEN, WRONG, RIGHT = 0, 1, 2
NO_ANSWER = -1  # to an image whose scores hold NaN


@dataclass
class Tally:
    """One byte for each method and image, so that the official ImageNet-C takes 4 MB a method, and counts by class."""

    outcomes: Tensor  # (methods, images)
    counts: Tensor  # (methods, parts, 3, classes): the images that have a class, that were given it, and both
    answers: Tensor  # (methods, images of the first part, ...): 1 + the class, or the labels' bits in bytes
    seconds: Tensor  # (methods,)
    position: int = 0  # how far along the streams this process is
    skipped: dict[str, None] = field(default_factory=dict)  # the reason for each unreadable file, once
    collapses: dict[str, list[str]] = field(default_factory=dict)  # the streams on which a method said it collapsed
    choices: dict[str, Any] = field(default_factory=dict)  # npc's share and reason for each stream

    @classmethod
    def empty(cls, methods: int, streams: Streams, classes: int) -> Self:
        first = (methods, len(streams.first))
        if streams.multilabel:
            answers = torch.zeros(*first, math.ceil(classes / 8), dtype=torch.uint8)
        else:
            answers = torch.zeros(first, dtype=torch.int32)
        return cls(
            torch.full((methods, len(streams.images)), UNSEEN, dtype=torch.uint8),
            torch.zeros(methods, len(streams.parts), 3, classes, dtype=torch.int32),
            answers,
            torch.zeros(methods, dtype=torch.float64),
        )

    @classmethod
    def merged(cls, shares: Sequence[Self]) -> Self:
        """The tallies of a job's processes as one. Each outcome was found by exactly one of them."""
        merged = cls(**{name: sum(share.tensors[name] for share in shares) for name in shares[0].tensors})  # type: ignore[arg-type]
        merged.skipped = dict.fromkeys(sorted(reason for share in shares for reason in share.skipped))
        for share in shares:
            merged.choices |= share.choices
            for method, streams in share.collapses.items():
                merged.collapses.setdefault(method, []).extend(streams)
        return merged

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    @property
    def scored(self) -> NDArray[np.bool_]:
        """Whether each image was read, and so scored by every method."""
        return np.asarray((self.outcomes != UNSEEN).all(0))

    @property
    def notes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not isinstance(value, Tensor)}

    def record(self, method: int, streams: Streams, numbers: NDArray[np.int64], task: Task, logits: Tensor) -> None:
        """Score one method's logits for the images with these numbers."""
        answered, decided = ~logits.isnan().any(1), task.decide(logits)
        labels = torch.from_numpy(streams.labels_of(numbers))
        if streams.multilabel:
            has, said = labels.bool(), decided & answered[:, None]
            answers = torch.from_numpy(np.packbits(said.numpy(), axis=1))
        else:
            decided = torch.where(answered, decided, NO_ANSWER)
            has, said = (each[:, None] == torch.arange(logits.shape[1]) for each in (labels, decided))
            answers = (decided - NO_ANSWER).int()
        self.outcomes[method, numbers] = torch.where((has == said).all(1) & answered, RIGHT, WRONG).byte()
        places = torch.from_numpy(streams.places_of(numbers))
        self.counts[method].index_add_(0, places, torch.stack([has, said, has & said], dim=1).int())
        first = numbers < len(streams.first)
        self.answers[method, numbers[first]] = answers[torch.from_numpy(first)]

    def decisions(self, method: int, numbers: NDArray[np.int64]) -> NDArray[np.integer]:
        """A method's answers for these images of the first part, in the form of their labels."""
        stored = self.answers[method].numpy()[numbers]
        return stored + NO_ANSWER if stored.ndim == 1 else np.unpackbits(stored, axis=1, count=self.counts.shape[-1])
