"""Finding a model's weights among the tensors of a file, and saying what differs if they are not there."""

import re
import warnings
from collections import Counter
from collections.abc import Collection
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn

from unshift.errors import UnshiftError, first_line
from unshift.models.quiet import quiet_transformers
from unshift.models.weights import Weights

State = dict[str, Tensor]

# What a training wrapper keeps beside the model, and that takes no part in a prediction.
_BYSTANDER = re.compile(r"loss|criteri|metric|teacher|discriminator", re.IGNORECASE)
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averaged?)(?![a-z])|Ema|EMA")


def load_into(model: nn.Module, weights: Weights, architecture: str) -> None:
    """Give the model these weights, resizing its head and its input if they have other classes or are grey."""
    stored = {name.replace("_orig_mod.", ""): tensor for name, tensor in weights.state.items()}  # from torch.compile
    model = _innermost(model, stored)
    chosen, *others = _prefixes(model.state_dict(), stored)
    state = _under(chosen, stored)
    state = _with_stock_head(model, state)
    _resize_heads(model, state)
    _make_grey(model, state)
    state = _as_transformers_names(model, state)

    outside = {name: tensor for name, tensor in stored.items() if not name.startswith((chosen, *others))}
    state = {name: tensor for name, tensor in state.items() if not _in_other_set(chosen + name, chosen, others)}
    if difference := _own_head(model, state, architecture) or _difference(model, state, outside):
        raise UnshiftError(f"The weights in {weights.path} do not fit {architecture}: {difference}.")
    try:
        model.load_state_dict(state, strict=False)
    except RuntimeError as error:
        cause = first_line(RuntimeError(str(error).partition("\n")[2]))
        raise UnshiftError(f"The weights in {weights.path} cannot be used as they are stored ({cause}).") from error

    if other := next((prefix for prefix in others if not _equal(_under(chosen, stored), _under(prefix, stored))), None):
        warnings.warn(
            f"{weights.path} holds more than one set of weights. Those {_place(chosen)} are used; for those "
            f"{_place(other)}, give {weights.path}#{other[:-1]}.",
            stacklevel=2,
        )


def _innermost(model: nn.Module, stored: State) -> nn.Module:
    """The model inside any wrappers that have no weights of their own, and that the file does not know."""
    tops = {name.partition(".")[0] for name in model.state_dict()}
    inner = dict(model.named_children()).get(top := min(tops, default=""))
    if len(tops) != 1 or inner is None or any(top in name.split(".") for name in stored):
        return model
    return _innermost(inner, stored) if list(inner.children()) else model


def _prefixes(expected: Collection[str], stored: State) -> list[str]:
    """Each prefix under which the file has as many of the model's keys as anywhere. A moving average comes first."""
    found: Counter[str] = Counter()
    for name, tensor in stored.items():
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", name))]
        # A moving average may leave out BatchNorm's counters.
        found.update(name[:start] for start in starts if name[start:] in expected and tensor.is_floating_point())
    most = max(found.values(), default=0)
    prefixes = [prefix for prefix, count in found.items() if count == most] or [""]
    if "" in prefixes:  # no key could name these, so they are the ones that the file is about
        return ["", *(prefix for prefix in prefixes if prefix)]
    return sorted(
        prefixes,
        key=lambda prefix: (bool(_BYSTANDER.search(prefix)), not _AVERAGED.search(prefix), "best" not in prefix),
    )


def _under(prefix: str, stored: State) -> State:
    return {name.removeprefix(prefix): tensor for name, tensor in stored.items() if name.startswith(prefix)}


def _in_other_set(name: str, chosen: str, others: list[str]) -> bool:
    return any(len(other) > len(chosen) and name.startswith(other) for other in others)


def _equal(one: State, other: State) -> bool:
    return all(torch.equal(tensor, other[name]) for name, tensor in one.items() if name in other)


def _place(prefix: str) -> str:
    return f"under {prefix[:-1]!r}" if prefix else "at its top"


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
    for name, layer in model.named_modules():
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
        if not name.endswith("num_batches_tracked") and (name in expected or _is_layer(name, state[name], model))
    ]
    if not all(name.startswith(f"{block}.") for name in differing):
        block = block.rpartition(".")[0]
    linear = [tensor for name, tensor in sorted(state.items()) if name.startswith(f"{block}.") and tensor.ndim == 2]
    added = [name for name in differing if name in state]
    if not (block and linear and added and all(name.startswith(f"{block}.") for name in differing)):
        return None
    layers = ", ..., ".join(f"nn.Linear({weight.shape[1]}, {weight.shape[0]})" for weight in linear)
    if architecture.startswith("torchvision:"):
        stock = f"torchvision.models.{architecture.removeprefix('torchvision:')}()"
    else:
        stock = f"timm.create_model({architecture[5:]!r})" if architecture.startswith("timm/") else "..."
    place = re.sub(r"\.(\d+)", r"[\1]", block)
    return (
        f"the file has a head of its own, and does not record its layers without weights; write `def build(): "
        f"model = {stock}; model.{place} = nn.Sequential({'..., ' * (len(linear) == 1)}{layers}); return model` "
        "in my_model.py as in your training script, and use --model my_model:build"
    )


def _difference(model: nn.Module, state: State, outside: State) -> str | None:
    expected = model.state_dict()
    # safetensors stores tied weights under one of their names, and inference never reads BatchNorm's counter.
    filled = {tensor.data_ptr() for name, tensor in expected.items() if name in state}
    for name, tensor in expected.items():
        if name not in state:
            if tensor.data_ptr() not in filled and not name.endswith("num_batches_tracked"):
                return f"the file lacks {name}"
        elif state[name].shape != tensor.shape:
            return f"{name} has shape {tuple(state[name].shape)}, and the model's has {tuple(tensor.shape)}"
    extra = [name for name, tensor in state.items() if name not in expected and _is_layer(name, tensor, model)]
    if extra:
        return f"the model has no {extra[0]}"
    if around := [name for name, tensor in outside.items() if _is_layer(name, tensor)]:
        return (
            f"the file also has the layer {around[0]}; give a function that builds all of it, as --model module:build"
        )
    return None


def _is_layer(name: str, tensor: Tensor, model: nn.Module | None = None) -> bool:
    """Whether a tensor that the model lacks could change a prediction, as a loss's or a metric's buffer cannot."""
    if _BYSTANDER.search(name) or not tensor.is_floating_point():
        return False
    leaf = name.rpartition(".")[2]
    if model is not None and (name.partition(".")[0] in dict(model.named_children()) or tensor.ndim > 2):
        return True
    normalises = leaf.endswith(("mean", "std")) and tensor.ndim > 2
    return normalises or leaf in ("bias", "running_var") or (leaf == "weight" and tensor.ndim > 1)
