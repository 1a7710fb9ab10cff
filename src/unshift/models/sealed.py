"""Models that can only be run, such as ONNX and TorchScript files, and what can be seen of their insides."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from unshift.errors import UnshiftError

_LINEAR_INPUT = {"linear": 0, "matmul": 0, "mm": 0, "addmm": 1}  # its place among the operator's arguments
_CONVOLUTIONS = ("conv2d", "convolution", "_convolution")
_MOST_COLOURS = 3


class NeedsWeightsError(UnshiftError):
    """The verb or method changes a model's layers or weights, and this one can only be run."""


@dataclass
class Taps:
    """What one pass showed."""

    head: Tensor | None = None  # the input of the last layer with weights, if that is a linear one
    deepest: Tensor | None = None  # the widest map that a convolution takes, averaged over its positions
    sigmoid: bool = False  # whether one follows that last layer


class Sealed(nn.Module):
    """It has no layers to reach. Its one buffer is a digest of its `content`, so it has an identity as weights do."""

    digest: Tensor

    def __init__(self, kind: str, content: bytes, channels: int | None = None) -> None:
        super().__init__()
        self.kind, self.channels = kind, channels
        self.register_buffer("digest", torch.tensor(list(hashlib.sha256(content).digest()), dtype=torch.float32))

    def forward(self, images: Tensor) -> Any:
        return self.tapped(images)[0]

    def tapped(self, images: Tensor) -> tuple[Any, Taps]:
        """Its output, and its taps."""
        raise NotImplementedError


def require_weights(module: nn.Module, what: str = "This") -> None:
    if isinstance(module, Sealed):
        raise NeedsWeightsError(
            f"{what} needs the model's PyTorch weights, as {module.kind} can only be run; "
            "give the checkpoint that it was made from."
        )


def tapped(module: Callable[[Tensor], Any], images: Tensor) -> tuple[Any, Taps]:
    """Any module's output and taps. TorchScript has no hooks, so the operators are watched."""
    if isinstance(module, Sealed):
        return module.tapped(images)
    with _Watching(len(images)) as watching:
        return module(images), watching.taps


class _Watching(TorchDispatchMode):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count, self.taps = count, Taps()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, taps = func.overloadpacket.__name__, self.taps
        if name in _LINEAR_INPUT:
            rows = args[_LINEAR_INPUT[name]]
            taps.head, taps.sigmoid = rows if rows.shape[:-1] == (self.count,) else None, False
        elif name in _CONVOLUTIONS:
            maps, widest = args[0], _MOST_COLOURS + 1 if taps.deepest is None else taps.deepest.shape[1]
            taps.head, taps.sigmoid = None, False
            if maps.ndim == 4 and len(maps) == self.count and maps.shape[1] >= widest:
                taps.deepest = maps.mean((2, 3))
        elif name.startswith("sigmoid"):
            taps.sigmoid = True
        return func(*args, **kwargs or {})
