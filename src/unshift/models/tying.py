"""Tensors that a model holds under several names."""

import copy

import torch
from torch import Tensor, nn


def tie_as_in(model: nn.Module, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Untie what the file has different values for, and return its state with a value for each of a tensor's names.

    Otherwise the name that is loaded last would overwrite the others. safetensors stores only one of them.
    """
    expected = {name: tensor for name, tensor in model.state_dict().items() if tensor.numel()}
    first: dict[int, str] = {}
    for name in filter(state.__contains__, expected):
        other = first.setdefault(expected[name].untyped_storage().data_ptr(), name)
        if other != name and not torch.equal(state[other], state[name]):
            _untie(model, name)
    by_view = {_view(tensor): state[name] for name, tensor in expected.items() if name in state}
    return {name: by_view[_view(tensor)] for name, tensor in expected.items() if _view(tensor) in by_view} | state


def _view(tensor: Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride()


def _untie(model: nn.Module, name: str) -> None:
    """Give this name a tensor of its own, and a copy of each layer on the way to it that another name leads to."""
    *path, leaf = name.split(".")
    layer = model
    for step in path:
        inner = layer.get_submodule(step)
        if sum(each is inner for _, each in model.named_modules(remove_duplicate=False)) > 1:
            # Not `copy.copy(inner)`, which a parametrised layer refuses.
            own = object.__new__(type(inner))
            vars(own).update(
                {key: copy.copy(value) if isinstance(value, dict) else value for key, value in vars(inner).items()}
            )
            layer.register_module(step, inner := own)
        layer = inner
    tensor = getattr(layer, leaf)
    is_weight = isinstance(tensor, nn.Parameter)
    setattr(layer, leaf, nn.Parameter(tensor.detach().clone(), tensor.requires_grad) if is_weight else tensor.clone())
