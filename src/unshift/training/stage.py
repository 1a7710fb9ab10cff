"""The one loop that trains a student. Subclasses say what it learns from: who labels the images, and in which views."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from unshift.models.network import Network
from unshift.training.state import Part

LABEL_SMOOTHING = 0.1
_WARM_UP_STEPS = 20


class StudentStage(ABC):
    """Trains `student` with AdamW, at a rate that warms up, holds and falls to 0. `network` is its running average."""

    def __init__(self, network: Network, steps: int) -> None:
        self.student, self.network = copy.deepcopy(network), copy.deepcopy(network)
        self.steps = steps

    def optimise(self, groups: Sequence[tuple[list[Tensor], float]], **options: Any) -> None:
        """Name the student's weights that are to be trained, in groups with their rates."""
        self.optimizer = torch.optim.AdamW([{"params": weights, "rate": rate} for weights, rate in groups], **options)
        self.changing = changing_names(self.student)
        self.parts: dict[str, Part] = {
            "student": Changing(self.student, self.changing),
            "network": Changing(self.network, self.changing),
            "optimizer": self.optimizer,
        }

    @abstractmethod
    def batches(self, count: int, progress: float) -> Iterator[tuple[Tensor, ...]]:
        """The arguments of `loss`, for a round that ends at this share of all steps. Also sets the student's mode."""

    def loss(self, views: Tensor, labels: Tensor, *_: Tensor) -> Tensor:
        return self.student.task.loss(self.student.logits(views), labels, label_smoothing=LABEL_SMOOTHING)

    def start_from(self, network: Network) -> None:
        self.student.load_state_dict(network.state_dict())
        self.network.load_state_dict(network.state_dict())

    def train(self, steps: range, advance: Callable[[int], None]) -> dict[str, float]:
        batches = self.batches(len(steps), progress=steps.stop / self.steps)
        average = get_ema_multi_avg_fn(max(0, 1 - 2 / len(steps)))
        averaged, trained = self._floats(self.network), self._floats(self.student)
        losses = []
        for step, batch in zip(steps, batches, strict=True):
            scale = min(1, (step + 1) / _WARM_UP_STEPS, 2 * (1 - step / self.steps))
            for group in self.optimizer.param_groups:
                group["lr"] = scale * group["rate"]
            loss = self.loss(*batch)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            average(averaged, trained, None)
            losses.append(loss.detach())
            advance(1)
        return {"self_training_loss": torch.stack(losses).mean().item()}

    def _floats(self, network: Network) -> list[Tensor]:
        state = network.state_dict()
        return [state[name] for name in state if name in self.changing and state[name].is_floating_point()]


class Changing(nn.Module):
    """The tensors of a module that training can change. A file to resume from needs no others."""

    def __init__(self, module: nn.Module, names: Collection[str]) -> None:
        super().__init__()
        self.whole, self.names = module, names

    def state_dict(self) -> dict[str, Tensor]:  # type: ignore[override]
        return {name: tensor for name, tensor in self.whole.state_dict().items() if name in self.names}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:  # type: ignore[override]
        self.whole.load_state_dict(state, strict=False)


def changing_names(network: nn.Module) -> set[str]:
    weights = network.named_parameters(remove_duplicate=False)
    return set(network.state_dict()) - {name for name, weight in weights if not weight.requires_grad}


def is_large(encoder: nn.Module, pixels: int) -> bool:
    """Whether the encoder, for images of so many pixels, is of a size that is pretrained."""
    weights = sum(weight.numel() for weight in encoder.parameters())
    return weights > 5_000_000 or (weights > 500_000 and pixels >= 96 * 96)


def rounds(steps: int, count: int, *, power: int = 1) -> list[range]:
    """The steps cut into at most `count` rounds. With a `power` above 1 the early rounds are short."""
    ends = sorted({math.ceil(steps * index**power / count**power) for index in range(count + 1)})
    return list(map(range, ends, ends[1:]))
