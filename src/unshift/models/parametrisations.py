"""Weights that a layer computes from others: pruned ones, `weight_norm`, `spectral_norm` and any parametrisation."""

import copy
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize, prune, remove_spectral_norm, remove_weight_norm
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from unshift.modules import shadow

State = dict[str, Tensor]


@torch.no_grad()
def computed_weights(model: nn.Module) -> State:
    """Each such weight as the next pass in eval mode would compute it. No state dict holds them."""
    found: State = {}
    for prefix, layer in _computing_layers(model):
        own = shadow(layer)
        for hook in _hooks(own).values():
            hook(own, ())
        found |= {prefix + name: getattr(own, name) for name in _computed_names(own)}
    return found


def parametrise_as_in(model: nn.Module, state: State, computed: State) -> State:
    """Make each layer plain that the file parametrises otherwise or not at all, and return the state that then fits."""
    values = state | computed
    for prefix, layer in _computing_layers(model):
        has_values = all(prefix + name in values for name in _computed_names(layer))
        if has_values and not _computes(layer, _under(prefix, state), _under(prefix, computed)):
            _make_plain(layer)
    expected = model.state_dict()
    for name in computed.keys() & expected.keys():
        prefix, leaf = map(re.escape, re.split(r"(?=[^.]+$)", name, maxsplit=1))
        part = re.compile(rf"{prefix}(parametrizations\.{leaf}\..+|{leaf}(_(orig|mask|g|u|v))+)")
        state = {key: tensor for key, tensor in state.items() if not part.fullmatch(key)} | {name: computed[name]}
    return state


def _computing_layers(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if _computed_names(layer):
            yield name and f"{name}.", layer


def _hooks(layer: nn.Module) -> dict[str, Any]:
    """The older way to compute a weight, by that weight's name."""
    hooks = layer._forward_pre_hooks.values()
    known = [hook for hook in hooks if isinstance(hook, prune.BasePruningMethod | WeightNorm | SpectralNorm)]
    return {hook._tensor_name if isinstance(hook, prune.BasePruningMethod) else hook.name: hook for hook in known}


def _parametrised(layer: Any) -> list[str]:
    return list(layer.parametrizations) if parametrize.is_parametrized(layer) else []


def _computed_names(layer: nn.Module) -> list[str]:
    return [*_parametrised(layer), *_hooks(layer)]


def _under(prefix: str, state: State) -> State:
    return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}


def _computes(layer: nn.Module, state: State, computed: State) -> bool:
    """Whether the layer takes this state, and gets these weights from it."""
    trial = copy.deepcopy(shadow(layer))
    try:
        trial.load_state_dict(state)
    except RuntimeError:
        return False
    own = computed_weights(trial)
    return all(name in own and torch.allclose(own[name], tensor.to(own[name])) for name, tensor in computed.items())


def _make_plain(layer: nn.Module) -> None:
    for name, hook in reversed(_hooks(layer).items()):
        removers: dict[type, Any] = {WeightNorm: remove_weight_norm, SpectralNorm: remove_spectral_norm}
        removers.get(type(hook), prune.remove)(layer, name)
    if names := _parametrised(layer):
        # torch deletes a property from the layer's class, which the caller's own copy of the layer shares.
        kind = type(layer)
        layer.__class__ = type(kind.__name__, kind.__bases__, dict(vars(kind)))
        for name in names:
            with torch.enable_grad():  # or torch leaves a buffer in the place of a parameter
                parametrize.remove_parametrizations(layer, name)
