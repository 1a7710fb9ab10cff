"""How long the student trains, and in which rounds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from unshift.training.stage import rounds

ROUNDS = 6
FEWEST_EPOCHS = 4

_MOST_EPOCHS = 40
_OPERATIONS_AN_IMAGE = 1e10  # in all forward passes on a CPU: 8 epochs of ResNet-18 at 160x160
_ON_A_GPU = 16  # times as many
_SHORTEST_EPOCH, _SHORTEST_PLANNED, _USUAL_EPOCH = 256, 400, 500  # images
_AFTER_THE_STREAM = 2  # rounds, so that the student ends on the best pseudo-labels


class Round(NamedTuple):
    steps: range
    part: int | None = None  # of the stream; None for the sample


def affordable_epochs(operations: float, device: torch.device, with_source: bool) -> float:
    """For a forward pass of so many operations. A source doubles the cost of an epoch, and needs fewer."""
    budget = _OPERATIONS_AN_IMAGE * (1 if device.type == "cpu" else _ON_A_GPU)
    return budget / max(operations, 1) / (3 if with_source else 1)


def plan_rounds(
    held: int, streamed: Sequence[int], batch_size: int, epochs: int | None, affordable: float
) -> list[Round]:
    """`held` images are seen in every round of the sample, and each streamed part once, or for the given `epochs`."""
    fewer = min(1, math.sqrt(_USUAL_EPOCH / held))  # more images need fewer passes
    passes = epochs or max(FEWEST_EPOCHS, min(_MOST_EPOCHS, affordable) * fewer)
    steps = max(ROUNDS, int(passes * max(held, _SHORTEST_EPOCH if epochs else _SHORTEST_PLANNED) / batch_size))
    lengths: list[tuple[int, int | None]] = [(len(each), None) for each in rounds(steps, ROUNDS)]
    parts = [(math.ceil((epochs or 1) * size / batch_size), part) for part, size in enumerate(streamed)]
    lengths[-_AFTER_THE_STREAM:-_AFTER_THE_STREAM] = parts
    planned: list[Round] = []
    for length, part in lengths:
        start = planned[-1].steps.stop if planned else 0
        planned.append(Round(range(start, start + length), part))
    return planned
