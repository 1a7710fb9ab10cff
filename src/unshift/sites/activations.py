"""What counts as an activation. Sigmoids are left out: classifiers use them as gates."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_NAMES = ["relu", "relu6", "leaky_relu", "prelu", "rrelu", "elu", "selu", "celu", "gelu", "silu", "mish"]
_NAMES += ["hardswish", "hardtanh", "softplus", "tanh"]
_SPELLINGS = {name + suffix: name for name in _NAMES for suffix in ("", "_")}

# Each function, with its plain name and whether it always works in place. torch.compile reaches torch._C._nn directly.
FUNCTIONS: dict[Callable[..., Any], tuple[str, bool]] = {
    getattr(home, spelling): (name, spelling != name)
    for home in (torch, Tensor, functional, torch._C._nn)
    for spelling, name in _SPELLINGS.items()
    if hasattr(home, spelling)
}

# By name, because timm, transformers and users write their own, often from plain arithmetic.
_MODULE_NAME = re.compile(r"(relu|gelu|silu|swish|mish|tanh|softplus|^[sc]?elu$)", re.IGNORECASE)


class Activation(NamedTuple):
    """One call, not yet made. With `inplace`, its input may be overwritten."""

    apply: Callable[[Tensor], Tensor]
    is_relu: bool
    inplace: bool


def is_activation(module: nn.Module) -> bool:
    is_leaf = next(module.children(), None) is None
    return is_leaf and any(_MODULE_NAME.search(kind.__name__) for kind in type(module).__mro__)


def mentions_activation(module: nn.Module) -> bool:
    """Whether the module's `forward` names an activation function, on any of its branches."""
    code = getattr(type(module).forward, "__code__", None)
    return code is not None and any(name in _SPELLINGS and not hasattr(module, name) for name in code.co_names)
