"""A timm or transformers architecture again, with the settings and the size that someone's weights were made for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from unshift.models import hub, timm_training
from unshift.models.architectures import Built
from unshift.models.weights import Weights


def as_trained(built: Built, stored: Weights, size: Sequence[int] | None) -> Built:
    """`size` is the user's. Whatever changes goes into the config, and so into a saved model."""
    config = built.config or {}
    if stored.record and stored.record.config and is_same_kind(stored.record.config, config):
        return _rebuilt(built, stored.record.config)
    if "architecture" not in config:
        return built
    options = dict(config.get("model_args") or {})
    known = stored.record.preprocessing if stored.record else None
    if stored.notes.timm:
        options |= timm_training.model_options(stored.notes.timm)
        known = timm_training.preprocessing(stored.notes.timm, built.module)
    stock: Any = built.module.pretrained_cfg
    is_fixed = stock.get("fixed_input_size") and "img_size" not in options
    if is_fixed and (options.get("dynamic_img_size") or options.get("strict_img_size") is False):
        options["img_size"] = list(stock["input_size"][1:])  # it takes any size, and keeps the stock positions
    elif is_fixed:
        if not (size := size or (known.size if known else stored.notes.size)):
            built = replace(built, size=(size := _size_of(stored, built.module)))
        if size and list(size) != list(stock["input_size"][1:]):
            options["img_size"] = size[0] if size[0] == size[1] else list(size)
    return _rebuilt(built, config | {"model_args": options}) if options else built


def is_same_kind(config: dict[str, Any], other: dict[str, Any]) -> bool:
    return all(config.get(key) == other.get(key) for key in ("architecture", "model_type"))


def _rebuilt(built: Built, config: dict[str, Any]) -> Built:
    if config == built.config:
        return built
    again = hub.from_config(built.name, config)
    return replace(built, module=again.module, config=again.config)


def _size_of(stored: Weights, module: Any) -> tuple[int, int] | None:
    """The square input that has a patch for each stored position, if that is not the module's own."""
    own, patches = getattr(module, "pos_embed", None), getattr(module, "patch_embed", None)
    theirs = next((tensor for name, tensor in stored.in_use.items() if name.rpartition(".")[2] == "pos_embed"), None)
    grid = getattr(patches, "grid_size", None)
    if not isinstance(own, Tensor) or theirs is None or not grid or (own.ndim, theirs.ndim) != (3, 3):
        return None
    count = math.prod(grid) + theirs.shape[1] - own.shape[1]  # a class token may have a position too
    side = math.isqrt(max(count, 1))
    if count == math.prod(grid) or side**2 != count:
        return None
    height, width = (
        side * pixels // cells for pixels, cells in zip(module.pretrained_cfg["input_size"][1:], grid, strict=True)
    )
    return height, width
