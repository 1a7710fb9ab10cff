"""What a training checkpoint holds: tensors, and what it notes about the model beside them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from unshift.data.preprocessing import MAX_SIDE
from unshift.models.classes import names_in
from unshift.models.pickles import StandIn

_DEEPEST = 4  # levels of containers
_MOST_VALUES = 100_000  # in a note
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
    mean: list[float] | None = None
    std: list[float] | None = None
    timm: dict[str, Any] | None = None  # the arguments of timm's training script


def tensors_in(checkpoint: Any) -> dict[str, Tensor]:
    """Every tensor but the optimiser's, with the keys that lead to it joined by dots."""
    return {
        f"{prefix}{key}": value.detach()
        for prefix, mapping in _mappings(checkpoint)
        for key, value in mapping.items()
        if isinstance(value, Tensor)
    }


def notes_in(checkpoint: Any) -> Notes:
    # A state dict is no note: a `mean` in it is the model's own buffer.
    mappings = [
        each for _, each in _mappings(checkpoint) if not all(isinstance(item, Tensor) for item in each.values())
    ]

    def noted(*keys: str) -> list[Any]:
        return [_plain(mapping[key]) for key in keys for mapping in mappings if key in mapping]

    tasks = {"multilabel": "multilabel", "multi_label_classification": "multilabel", "regression": "regression"}
    is_timm = isinstance(checkpoint, Mapping) and _plain(checkpoint.get("version")) == 2 and "arch" in checkpoint
    arguments = _plain(checkpoint.get("args")) if is_timm else None
    mean, std = (next(filter(_are_statistics, noted(key)), None) for key in ("mean", "std"))
    sizes = [size for size in noted("input_size") if not isinstance(size, int) or size < _FEWEST_FEATURES]
    return Notes(
        classes=[names for value in noted(*_CLASS_KEYS) if (names := names_in(value))],
        task=next((tasks[str(task)] for task in noted("task", "problem_type") if str(task) in tasks), None),
        size=next(filter(None, map(_size, sizes + noted("img_size", "image_size"))), None),
        mean=mean if mean and std else None,
        std=std if mean and std else None,
        timm=arguments if isinstance(arguments, dict) and isinstance(arguments.get("model"), str) else None,
    )


def _mappings(checkpoint: Any) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """The checkpoint and the mappings inside it, outermost first, each with its prefix."""
    level, seen = [("", checkpoint)], set()
    for _ in range(_DEEPEST):
        inner = []
        for prefix, value in level:
            value = value.state if type(value) is StandIn else value
            if isinstance(value, Mapping) and id(value) not in seen and "param_groups" not in value:
                seen.add(id(value))
                yield prefix, value
                inner += [(f"{prefix}{key}.", item) for key, item in value.items() if isinstance(key, str)]
        level = inner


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
