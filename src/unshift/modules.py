"""Working with a caller's model without changing it."""

import copy
from collections.abc import Callable
from itertools import chain

import torch
from torch import Tensor, fx, nn

from unshift.errors import UnshiftError


def shadow(model: nn.Module) -> nn.Module:
    """A copy of the model in eval mode that shares its weights' memory, and has its own modules, hooks and flags.

    Its parameters need no gradient. Clone a weight before writing to it.
    """
    require_eager(model)
    shared: dict[int, object] = {id(buffer): buffer for buffer in model.buffers()}
    with torch.inference_mode(False):
        shared |= {id(weight): nn.Parameter(weight.detach(), requires_grad=False) for weight in model.parameters()}
    for module in model.modules():
        # deepcopy refuses tensors that carry a graph, such as the weight that weight_norm caches.
        shared |= {id(kept): kept.detach() for kept in vars(module).values() if isinstance(kept, Tensor)}
    own = copy.deepcopy(model, shared)
    own.eval()  # returns None where a model's own `train` does
    return own


def require_eager(model: nn.Module) -> None:
    """Refuse a model whose layers cannot be intercepted, where a method would silently do nothing."""
    if not isinstance(model, nn.Module):
        raise UnshiftError(f"The model must be an eager torch.nn.Module, not {type(model).__name__}.")
    for module in model.modules():
        if isinstance(module, torch.jit.ScriptModule):
            kind = "TorchScript"
        elif hasattr(module, "_orig_mod") or module._compiled_call_impl is not None:
            kind = "compiled"
        elif isinstance(module, fx.GraphModule) and _calls_aten(module):
            kind = "exported"
        else:
            continue
        raise UnshiftError(
            f"The layers of a {kind} model cannot be reached: pass the eager model, and compile or export the result."
        )


def placement(model: nn.Module) -> tuple[torch.device, torch.dtype]:
    """The device and floating-point type that the model's input must have."""
    for tensor in chain(model.parameters(), model.buffers()):
        if tensor.is_floating_point():
            return tensor.device, tensor.dtype
    return torch.device("cpu"), torch.float32


@torch.no_grad()
def fastest_layout(model: Callable[[Tensor], object], images: Tensor) -> torch.memory_format:
    """Convolutions are a quarter faster with channels last, which a model that calls `view` may refuse."""
    try:
        model(images.contiguous(memory_format=torch.channels_last))
    except RuntimeError:
        return torch.contiguous_format
    return torch.channels_last


def _calls_aten(module: fx.GraphModule) -> bool:
    return any(isinstance(node.target, torch._ops.OpOverload) for node in module.graph.nodes)


class Constants(nn.Module):
    """A module whose buffers follow it to another device, but stay float32 when it is cast."""

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        with torch.inference_mode(False):
            for name, tensor in tensors.items():
                self.register_buffer(name, tensor.detach().float().contiguous().clone())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Constants":
        return super()._apply(lambda tensor: tensor.to(fn(tensor).device), recurse)
