"""Building a model without drawing random weights, which for a vision transformer takes seconds."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

_DRAWS = frozenset({"uniform_", "normal_", "kaiming_uniform_", "erfinv_"})


class BlankWeights(TorchFunctionMode):
    """Parameters that would be drawn at random are zero. For a model whose every weight then comes from a file."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        weight = args[0] if args else kwargs.get("tensor")
        if getattr(func, "__name__", "") in _DRAWS and isinstance(weight, nn.Parameter):
            return nn.init.zeros_(weight)
        return func(*args, **kwargs)
