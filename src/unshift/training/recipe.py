"""Training schedules."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from torch import nn, optim

from unshift.errors import UnshiftError
from unshift.training.muon import Muon

_WARM_UP = 0.05  # of a run with Muon


@dataclass(frozen=True)
class Recipe:
    epochs: int
    optimizer: Literal["sgd", "adam", "muon"] = "adam"
    learning_rate: float = 1e-3
    batch_size: int = 128
    weight_decay: float = 0.0
    decay_at: tuple[float, ...] = ()  # shares of the run after which the rate falls tenfold

    def __post_init__(self) -> None:
        for name in ("epochs", "learning_rate", "batch_size"):
            if not 0 < (value := getattr(self, name)) < math.inf:
                raise UnshiftError(f"The {name.replace('_', ' ')} must be above 0, not {value}.")

    def build_optimizer(self, parameters: Iterable[nn.Parameter]) -> optim.Optimizer:
        if self.optimizer == "sgd":
            return optim.SGD(parameters, self.learning_rate, momentum=0.9, weight_decay=self.weight_decay)
        if self.optimizer == "muon":
            return Muon(parameters, self.learning_rate, self.weight_decay)
        return optim.Adam(parameters, self.learning_rate, weight_decay=self.weight_decay)

    def rate_at(self, share_done: float) -> float:
        if self.optimizer == "muon":  # its steps do not shrink with the gradient, so the rate must end at zero
            return self.learning_rate * min(0.1 + 0.9 * share_done / _WARM_UP, (1 - share_done) / (1 - _WARM_UP))
        return self.learning_rate * 0.1 ** sum(share_done >= share for share in self.decay_at)
