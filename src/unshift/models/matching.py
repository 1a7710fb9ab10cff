"""Fitting a model to the weights of a file, and saying what differs if it cannot take them."""

import re
from itertools import islice
from typing import Any

import torch
from torch import nn

from unshift.errors import UnshiftError, first_line
from unshift.models.parametrisations import parametrise_as_in
from unshift.models.quiet import quiet_transformers
from unshift.models.tying import tie_as_in
from unshift.models.weight_sets import State, WeightSet, choose_set, could_matter
from unshift.models.weights import Weights


def load_into(model: nn.Module, weights: Weights, architecture: str) -> None:
    """Give the model these weights, resizing its head and its input if they have other classes or are grey."""
    model = _innermost(model, weights.in_use)
    chosen = choose_set(model.state_dict(), weights)
    computed = {name.removeprefix(chosen.prefix): tensor for name, tensor in weights.computed.items()}
    state = parametrise_as_in(model, chosen.state, computed)
    state = tie_as_in(model, _with_stock_head(model, state))
    _resize_heads(model, state)
    _make_grey(model, state)
    state = _as_transformers_names(model, state)

    if difference := _own_head(model, state, architecture) or _difference(model, state) or _around(chosen, weights):
        raise UnshiftError(f"The weights in {weights.path} do not fit {architecture}: {difference}.")
    whole = model.state_dict()  # it carries the layers' versions, which some insist on
    whole.update(state)
    try:
        model.load_state_dict(whole, strict=False)
    except RuntimeError as error:
        cause = first_line(RuntimeError(str(error).partition("\n")[2]))
        raise UnshiftError(f"The weights in {weights.path} cannot be used as they are stored ({cause}).") from error


def _innermost(model: nn.Module, stored: State) -> nn.Module:
    """The model inside any wrappers that have no weights of their own, and that the file does not know."""
    tops = {name.partition(".")[0] for name in model.state_dict()}
    inner = dict(model.named_children()).get(top := min(tops, default=""))
    if len(tops) != 1 or inner is None or any(top in name.split(".") for name in stored):
        return model
    return _innermost(inner, stored) if list(inner.children()) else model


def _head(model: nn.Module) -> tuple[str, nn.Linear] | None:
    layers = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    return layers[-1] if layers else None


def _head_block(model: nn.Module, head: str) -> str:
    """What users replace: the head, or the Sequential that holds it and its dropout."""
    parent = head.rpartition(".")[0]
    block = model.get_submodule(parent)
    others = [layer for layer in block.children() if layer is not model.get_submodule(head)]
    is_alone = parent and isinstance(block, nn.Sequential) and all(isinstance(layer, nn.Dropout) for layer in others)
    return parent if is_alone else head


def _with_stock_head(model: nn.Module, state: State) -> State:
    """One Linear with or without a Dropout before it is the same function, so the stock head takes its weights."""
    if (head := _head(model)) is None or f"{head[0]}.weight" in state:
        return state
    for block in (f"{head[0]}.", f"{_head_block(model, head[0])}."):
        layers = {name.rpartition(".")[0] + "." for name in state if name.startswith(block)}
        if len(layers) == 1 and re.fullmatch(r"([01]\.)?", (layer := layers.pop()).removeprefix(block)):
            return {re.sub(f"^{re.escape(layer)}", f"{head[0]}.", name): tensor for name, tensor in state.items()}
    return state


def _resize_heads(model: nn.Module, state: State) -> None:
    # Resizing a layer that is not a head leaves the next layer's input wrong, which `_difference` reports.
    for name, layer in model.named_modules(remove_duplicate=False):
        stored = state.get(f"{name}.weight")
        if stored is None or not isinstance(layer, nn.Linear | nn.Conv2d):
            continue
        if stored.shape != layer.weight.shape and stored.shape[1:] == layer.weight.shape[1:]:
            layer.weight = nn.Parameter(layer.weight.new_empty(stored.shape))
            if layer.bias is not None:
                layer.bias = nn.Parameter(layer.bias.new_empty(len(stored)))
            setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", len(stored))


def _make_grey(model: nn.Module, state: State) -> None:
    """Give the first convolution one channel if the file's has one."""
    layers = ((name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Conv2d))
    for name, first in islice(layers, 1):
        stored = state.get(f"{name}.weight")
        if stored is not None and first.in_channels == 3 and stored.shape == first.weight[:, :1].shape:
            first.weight, first.in_channels = nn.Parameter(first.weight.new_empty(stored.shape)), 1


def _as_transformers_names(model: Any, state: State) -> State:
    """transformers saves under older names than its modules have, and only its own loader knows the way back."""
    if not type(model).__module__.startswith("transformers.") or (head := _head(model)) is None:
        return state
    if model.config.num_labels != head[1].out_features:
        model.config.num_labels = model.num_labels = head[1].out_features
    if model.state_dict().keys() <= state.keys():
        return state

    with quiet_transformers():
        loaded, report = type(model).from_pretrained(
            None, config=model.config, state_dict=dict(state), output_loading_info=True, ignore_mismatched_sizes=True
        )
    renamed = {name: tensor for name, tensor in loaded.state_dict().items() if name not in report["missing_keys"]}
    renamed |= {name: torch.empty(shape, device="meta") for name, shape, _ in report["mismatched_keys"]}
    return renamed | {name: state.get(name, torch.empty(0, 0)) for name in sorted(report["unexpected_keys"])}


def _own_head(model: nn.Module, state: State, architecture: str) -> str | None:
    """The factory to write, if the file differs from the model in its head alone."""
    if (head := _head(model)) is None:
        return None
    expected, block = model.state_dict(), head[0]
    differing = [
        name
        for name in expected.keys() ^ state.keys()
        if not name.endswith("num_batches_tracked") and (name in expected or _is_surplus(name, state, model))
    ]
    if not all(name.startswith(f"{block}.") for name in differing):
        block = block.rpartition(".")[0]
    linear = [tensor for name, tensor in sorted(state.items()) if name.startswith(f"{block}.") and tensor.ndim == 2]
    added = [name for name in differing if name in state]
    if not (block and linear and added and all(name.startswith(f"{block}.") for name in differing)):
        return None
    layers = ", ..., ".join(f"nn.Linear({weight.shape[1]}, {weight.shape[0]})" for weight in linear)
    if architecture.startswith("torchvision:"):
        stock = f"torchvision.models.{architecture.removeprefix('torchvision:').partition(',')[0]}()"
    else:
        stock = f"timm.create_model({architecture[5:]!r})" if architecture.startswith("timm/") else "..."
    place = re.sub(r"\.(\d+)", r"[\1]", block)
    return (
        f"the file has a head of its own, and does not record its layers without weights; write `def build(): "
        f"model = {stock}; model.{place} = nn.Sequential({'..., ' * (len(linear) == 1)}{layers}); return model` "
        "in my_model.py as in your training script, and use --model my_model:build"
    )


def _difference(model: nn.Module, state: State) -> str | None:
    expected = model.state_dict()
    for name, tensor in expected.items():
        if name not in state:
            if not name.endswith("num_batches_tracked"):  # inference never reads it
                return f"the file lacks {name}"
        elif state[name].shape != tensor.shape:
            advice = "; give the --size that they were trained at" * name.endswith(("pos_embed", "position_bias_table"))
            return f"{name} has shape {tuple(state[name].shape)}, and the model's has {tuple(tensor.shape)}{advice}"
    if extra := [name for name in state if name not in expected and _is_surplus(name, state, model)]:
        return f"the model has no {extra[0]}; give a function that builds all of it, as --model module:build"
    return None


def _is_surplus(name: str, state: State, model: nn.Module) -> bool:
    return could_matter(name, state[name], inside=name.partition(".")[0] in dict(model.named_children()))


def _around(chosen: WeightSet, weights: Weights) -> str | None:
    if not chosen.around:
        return None
    name = chosen.around[0]
    return (
        f"the file also has {'the layer ' * name.endswith('.weight')}{name}; give a function that builds all of it, "
        f"as --model module:build, or if it changes no answer, give {weights.path}#{chosen.prefix[:-1]}"
    )
