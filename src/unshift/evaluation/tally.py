"""What a run has found so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

UNSEEN, WRONG, RIGHT = 0, 1, 2


@dataclass
class Tally:
    """One byte for each method and image, so that the official ImageNet-C takes 4 MB a method."""

    outcomes: Tensor  # (methods, images)
    seconds: Tensor  # (methods,)
    position: int = 0  # how far along the streams this process is
    skipped: dict[str, None] = field(default_factory=dict)  # the reason for each unreadable file, once
    collapses: list[str] = field(default_factory=list)  # the streams on which Tent collapsed

    @classmethod
    def empty(cls, methods: int, images: int) -> Self:
        return cls(torch.full((methods, images), UNSEEN, dtype=torch.uint8), torch.zeros(methods, dtype=torch.float64))

    @classmethod
    def merged(cls, shares: Sequence[Self]) -> Self:
        """The tallies of a job's processes as one. Each outcome was found by exactly one of them."""
        return cls(
            torch.stack([share.outcomes for share in shares]).amax(0),
            torch.stack([share.seconds for share in shares]).sum(0),
            skipped=dict.fromkeys(sorted(reason for share in shares for reason in share.skipped)),
            collapses=sorted({stream for share in shares for stream in share.collapses}),
        )
