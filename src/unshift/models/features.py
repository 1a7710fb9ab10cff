"""The features of a model that cannot be split at a head: one that can only be run, or that is no classifier."""

from typing import Any

import torch
from torch import Tensor, nn

from unshift.errors import UnshiftError
from unshift.models.outputs import tensors_of
from unshift.models.sealed import tapped
from unshift.models.task import Task


class _ReachedBackbone(Exception):
    """Carries its output past the heads, which need not run."""


def stop_after_backbone(module: nn.Module) -> None:
    """In a module of our own, if it has a part of that name, as those of torchvision and transformers do."""

    def stop(layer: nn.Module, inputs: Any, output: Any) -> None:
        raise _ReachedBackbone(output)

    if backbone := [layer for name, layer in module.named_modules() if name.rpartition(".")[2] == "backbone"]:
        backbone[0].register_forward_hook(stop)


def features_and_logits(module: nn.Module, task: Task, images: Tensor) -> tuple[Tensor, Tensor]:
    """From one pass. A model that is no classifier has logits without a column."""
    count, none = len(images), images.new_zeros(len(images), 0)
    try:
        output, taps = tapped(module, images.clone())
    except _ReachedBackbone as reached:
        return _pooled(reached.args[0], count), none
    if task != "none":
        logits = task.logits(output)
        return logits if taps.head is None else taps.head, logits
    pooled = _pooled(output, count)
    # An embedding is wider than the rest. Boxes, masks and a regressor's numbers are narrower than what they come from.
    found = [pooled, taps.deepest if taps.head is None else taps.head]
    return max((each for each in found if each is not None), key=lambda each: each.shape[1]), none


def _pooled(output: Any, count: int) -> Tensor:
    """The widest of its maps, sequences and rows, averaged over positions; of equals the last, which is the deepest."""
    found = [torch.zeros(count, 0)]
    for _, each in tensors_of(output):
        if each.is_floating_point() and each.shape[:1] == (count,) and each.ndim <= 4 and not _of_one_image(output):
            found.append(
                each.mean((2, 3)) if each.ndim == 4 else each.mean(1) if each.ndim == 3 else each.view(count, -1)
            )
    return max(reversed(found), key=lambda each: each.shape[1])


def _of_one_image(output: Any) -> bool:
    """Whether it has an entry for each image, as a list of detections does."""
    return isinstance(output, list | tuple) and bool(output) and isinstance(output[0], dict)


def require_features(features: Tensor, name: str) -> None:
    if not features.shape[1]:
        raise UnshiftError(f"No features were found in {name}; call its encoder `backbone`, or check without a model.")
