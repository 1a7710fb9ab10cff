"""A module's task, from the shape of its output and the operations that lead to it."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from unshift.errors import UnshiftError
from unshift.models.outputs import is_rows, place_of_scores, tensors_of
from unshift.models.sealed import Sealed
from unshift.models.task import NotAClassifierError, Task, not_a_classifier
from unshift.modules import placement

_ACTIVATIONS = {"sigmoid": "sigmoid", "sigmoid_": "sigmoid", "special_expit": "sigmoid", "softmax": "softmax"}
_STATED = {"multi_label_classification": "multilabel", "regression": "regression"}  # by a transformers config


@torch.no_grad()
def probe_task(
    module: nn.Module, images: Tensor, kind: str | None = None, *, counts: Collection[int] = ()
) -> tuple[Task, int]:
    """The task of a module in eval mode, and the number of its classes, from one pass over two of the images.

    Logits for several labels look like any others, so only `kind` or a config can say "multilabel".
    One squeezed number is a logit only if `kind` says so, or there are class names: `counts` has each list's length.
    """
    kind = kind or _STATED.get(str(getattr(getattr(module, "config", None), "problem_type", None)))
    if kind in ("regression", "detection", "segmentation"):
        raise NotAClassifierError(
            f"The model is for {kind}; this takes an image classifier, but with --task none (task= in unshift.load) "
            "any model can be checked, calibrated and exported."
        )
    Task(kind or "multiclass").require_classifier()

    pair = images[[0, -1]].to(*placement(module))
    with _LastActivation() as last:
        output = module(pair.clone())
    _refuse_detector(output)
    place = kind.place if isinstance(kind, Task) else place_of_scores(module, pair, output, counts)
    scores = _checked(Task(place=place).scores(output))
    rows = scores.reshape(2, -1).float()
    if not rows.isfinite().all():
        raise UnshiftError("The model returns NaN or infinity; its weights are damaged, or it is not given its input.")

    in_range, outputs = bool(((rows >= 0) & (rows <= 1)).all()), rows.shape[1]
    activation = last.of(scores) if in_range else None
    if in_range and isinstance(module, Sealed) and module.tapped(pair.clone())[1].sigmoid:
        activation = "sigmoid"
    rounding = 4 * torch.finfo(scores.dtype).eps + 1e-4
    if in_range and outputs > 1 and activation is None and ((rows.sum(1) - 1).abs() < rounding).all():
        activation = "softmax"  # written out by hand
    if scores.ndim == 1 and activation is None and kind is None and not counts:
        raise UnshiftError(
            "The model returns one bare number an image, as a regressor does, and unshift takes classifiers; "
            "if it is a logit, say so with --task binary (task= in unshift.load)."
        )
    if outputs == 1:
        return Task("binary", activation is not None, place), 2
    if kind == "binary" and outputs > 2:
        raise UnshiftError(f"The model has {outputs} outputs, so its task cannot be binary.")
    if kind == "multilabel" and activation == "softmax":
        raise UnshiftError("The model ends in a softmax, which picks one class, so its task cannot be multilabel.")
    several = kind == "multilabel" or (kind is None and activation == "sigmoid")
    return Task("multilabel" if several else "multiclass", activation is not None, place), outputs


def _refuse_detector(output: Any) -> None:
    first = output[0] if isinstance(output, list | tuple) and output else output
    if isinstance(first, Mapping) and any("box" in str(key) for key in first):
        raise not_a_classifier("returns boxes, as a detector does")


def _checked(scores: Tensor) -> Tensor:
    if not is_rows(scores):
        raise not_a_classifier(f"returns shape {tuple(scores.shape)} for two images")
    if not scores.is_floating_point():
        raise not_a_classifier("returns its decisions, and not their scores")
    return scores


class _LastActivation(TorchFunctionMode):
    """Marks each result of a sigmoid or softmax, and whatever is computed from marked tensors alone.

    So a squeeze or an ensemble's mean keeps the mark, and a gate or a later layer, which bring in others, loses it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._marks = WeakTensorKeyDictionary()

    def of(self, tensor: Tensor) -> str | None:
        return self._marks.get(tensor)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        marks = {self.of(tensor) for _, tensor in tensors_of([args, kwargs])}
        mark = _ACTIVATIONS.get(getattr(func, "__name__", "")) or (marks.pop() if len(marks) == 1 else None)
        result = func(*args, **kwargs or {})
        for _, tensor in tensors_of(result):
            self._marks[tensor] = mark
        return result
