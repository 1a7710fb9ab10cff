"""What a training checkpoint holds: tensors, and what it notes about the model beside them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from unshift.data.preprocessing import MAX_SIDE
from unshift.models.classes import names_in
from unshift.models.pickles import StandIn
from unshift.models.processors import INTERPOLATIONS
from unshift.models.transforms import is_compose, settings_of

_DEEPEST = 4  # levels of containers
_MOST_VALUES = 100_000  # in a note, and layers in a pickled module
_LONGEST_NAME = 1000  # of a layer there, as a module may hold itself
_CLASS_KEYS = (
    *("classes", "class_names", "class_to_idx", "idx_to_class"),
    *("id2label", "label2id", "label_names", "categories", "labels"),
)
_FEWEST_FEATURES = 512  # `input_size` is also a common name for the width of a head


@dataclass(frozen=True)
class Notes:
    """What is stored with someone else's weights. Nothing in it is known to fit the model yet."""

    classes: list[list[str]] = field(default_factory=list)  # every list of names, the likeliest first
    task: str | None = None
    size: tuple[int, int] | None = None
    resize: int | tuple[int, int] | None = None
    interpolation: str | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    timm: dict[str, Any] | None = None  # the arguments of timm's training script


def tensors_in(checkpoint: Any) -> tuple[dict[str, Tensor], frozenset[str]]:
    """Every tensor but the optimiser's, with the keys that lead to it joined by dots; and those in no state dict."""
    tensors: dict[str, Tensor] = {}
    loose: set[str] = set()
    for prefix, mapping in _mappings(checkpoint):
        own = {f"{prefix}{key}": value for key, value in mapping.items() if isinstance(value, Tensor)}
        tensors |= {name: tensor.detach() for name, tensor in own.items()}
        if not _is_state_dict(mapping):
            loose |= {name for name, tensor in own.items() if not isinstance(tensor, nn.Parameter)}
    return tensors, frozenset(loose)


def evaluated_prefix(checkpoint: Any) -> str:
    """Where the weights lie that the library which wrote the file would evaluate. Empty for any other file."""
    if not isinstance(checkpoint, Mapping) or "state_dict" not in checkpoint:
        return ""
    if _is_timms(checkpoint):
        return "state_dict_ema." if checkpoint.get("state_dict_ema") else "state_dict."
    # Both put an average there when it is the one to use, and keep the others for resuming.
    is_mmengines = isinstance(meta := checkpoint.get("meta"), Mapping) and "mmengine_version" in meta
    return "state_dict." if is_mmengines or checkpoint.keys() & {"message_hub", "pytorch-lightning_version"} else ""


def notes_in(checkpoint: Any) -> Notes:
    # A state dict is no note: a `mean` in it is the model's own buffer.
    mappings = [each for _, each in _mappings(checkpoint) if not _is_state_dict(each)]

    def noted(*keys: str) -> list[Any]:
        return [_plain(mapping[key]) for key in keys for mapping in mappings if key in mapping]

    tasks = {"multilabel": "multilabel", "multi_label_classification": "multilabel", "regression": "regression"}
    classes = [names for value in noted(*_CLASS_KEYS) if (names := names_in(value))]
    task = next((tasks[str(task)] for task in noted("task", "problem_type") if str(task) in tasks), None)
    arguments = _plain(checkpoint.get("args")) if _is_timms(checkpoint) else None
    if isinstance(arguments, dict) and isinstance(arguments.get("model"), str):
        return Notes(classes, task, timm=arguments)

    composes = [settings_of(value, _plain) for each in mappings for value in each.values() if is_compose(value)]
    whole = [each for each in composes if "size" in each] or composes  # validation's before training's
    if whole and all(each == whole[0] for each in whole):
        mappings.insert(
            0, whole[0] | {"val_crop_size": whole[0].get("size"), "val_resize_size": whole[0].get("resize")}
        )
    mean, std = (next(filter(_are_statistics, noted(key)), None) for key in ("mean", "std"))
    sizes = [size for size in noted("input_size") if not isinstance(size, int) or size < _FEWEST_FEATURES]
    size = next(filter(None, map(_size, noted("val_crop_size") + sizes + noted("img_size", "image_size"))), None)
    resizes = [each if type(each) is int else _size(each) for each in noted("val_resize_size") if _size(each)]
    shares = [share for share in noted("crop_pct") if isinstance(share, float) and 0.1 < share <= 1]
    resizes += [int(max(size) / share) for share in shares if size]
    interpolation = next((each for each in noted("interpolation") if each in INTERPOLATIONS), None)
    return Notes(classes, task, size, next(iter(resizes), None) if size else None, interpolation, mean, std)


def _is_timms(checkpoint: Any) -> bool:
    return isinstance(checkpoint, Mapping) and _plain(checkpoint.get("version")) == 2 and "arch" in checkpoint


def _is_state_dict(mapping: Mapping[Any, Any]) -> bool:
    has_layers = any(isinstance(value, Tensor) and "." in str(key) for key, value in mapping.items())
    return hasattr(mapping, "_metadata") or (has_layers and all(isinstance(item, Tensor) for item in mapping.values()))


def _mappings(checkpoint: Any) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """The checkpoint and the mappings inside it, outermost first, each with its prefix."""
    level, seen = [("", checkpoint)], {}
    for _ in range(_DEEPEST):
        inner = []
        for prefix, value in level:
            if isinstance(value, StandIn):
                value = _state_dict(value) if value.is_module else value.attributes
            if isinstance(value, Mapping) and id(value) not in seen and "param_groups" not in value:
                seen[id(value)] = value
                yield prefix, value
                inner += [(f"{prefix}{key}.", item) for key, item in value.items() if isinstance(key, str)]
        level = inner


def _state_dict(module: StandIn) -> dict[str, Tensor]:
    """Of a module that was pickled whole."""
    state: dict[str, Tensor] = {}
    layers = [("", module)]
    for prefix, layer in layers:
        parts = layer.attributes
        left_out = parts.get("_non_persistent_buffers_set") or ()
        own = parts["_parameters"] | parts["_buffers"]
        state |= {f"{prefix}{key}": own[key] for key in own if isinstance(own[key], Tensor) and key not in left_out}
        inner = parts["_modules"].items() if len(layers) < _MOST_VALUES and len(prefix) < _LONGEST_NAME else ()
        layers += [(f"{prefix}{key}.", each) for key, each in inner if isinstance(each, StandIn) and each.is_module]
    return state


def _plain(value: Any) -> Any:
    """The value in JSON's types. What cannot be read, or is too large for a note, becomes None."""
    budget = iter(range(_MOST_VALUES))

    def convert(item: Any, depth: int) -> Any:
        if isinstance(item, str | int | float):
            return item
        if depth > _DEEPEST or next(budget, None) is None:
            return None
        if isinstance(item, Tensor) and item.numel() <= 4:
            return item.flatten().tolist() if item.ndim else item.item()
        if isinstance(item, StandIn):
            with suppress(AttributeError, LookupError, TypeError, ValueError):
                return convert(item.value(), depth + 1)
        if isinstance(item, Mapping):
            return {str(convert(key, depth + 1)): convert(inner, depth + 1) for key, inner in item.items()}
        return [convert(inner, depth + 1) for inner in item] if isinstance(item, list | tuple) else None

    return convert(value, 0)


def _size(value: Any) -> tuple[int, int] | None:
    sides = value[-2:] if isinstance(value, list) and len(value) in (2, 3) else [value, value]
    return (sides[0], sides[1]) if all(type(side) is int and 8 <= side <= MAX_SIDE for side in sides) else None


def _are_statistics(value: Any) -> bool:
    is_short_list = isinstance(value, list) and len(value) in (1, 3)
    return is_short_list and all(isinstance(number, int | float) and 0 <= number <= 1 for number in value)
