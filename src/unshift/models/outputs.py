"""Which of the things that a model returns are its class scores."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import reduce
from itertools import chain
from operator import or_
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from unshift.errors import UnshiftError
from unshift.models.task import Place


def is_rows(tensor: Tensor) -> bool:
    """Whether it has one row of numbers for each of two images."""
    return tensor.shape[:1] == (2,) and tensor.numel() > 0 and tensor.shape[2:].numel() == 1


def tensors_of(value: Any, place: Place = ()) -> Iterator[tuple[Place, Tensor]]:
    if isinstance(value, Tensor):
        yield place, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_of(item, (*place, key))


@torch.no_grad()
def place_of_scores(module: nn.Module, pair: Tensor, output: Any, counts: Collection[int] = ()) -> Place:
    """Where the scores lie in the module's `output` for a pair of images; nowhere special if `scores_of` finds them.

    They are what is named `logits`; else what is as wide as one of the `counts` of class names; else what the others
    lead up to, since features pass through fewer of the weights.
    """
    tensors = dict(tensors_of(output))
    rows = [place for place, tensor in tensors.items() if tensor.is_floating_point() and is_rows(tensor)]
    if len(tensors) < 2 or not rows or ("logits",) in tensors or isinstance(getattr(output, "logits", None), Tensor):
        return ()
    first, widths = next(iter(tensors)), {place: tensors[place][0].numel() for place in rows}
    with _WeightsUsed(module) as trace:
        used = {place: trace.of(tensor) for place, tensor in tensors_of(module(pair.clone()))}

    def leads_to(place: Place, other: Place) -> bool:
        return used[place] | used[other] == used[other] != used[place]

    named = [place for place in rows if place[-1] == "logits"]
    named = named or [place for place in rows if max(2, widths[place]) in counts]
    last = [place for place in named or rows if not any(leads_to(place, other) for other in named or rows)]
    if len({(used[place], widths[place]) for place in last}) > 1:  # logits and their softmax are one choice
        listed = " and ".join(f"{_spelt(place)} of width {widths[place]:,}" for place in last)
        raise UnshiftError(
            f"The model returns {listed}, and nothing says which holds its scores; "
            f"{'' if named else 'give --classes, or '}return those alone, as after "
            f"model.register_forward_hook(lambda _, __, output: {_spelt(last[-1])})."
        )
    is_map = tensors[first].is_floating_point() and tensors[first].ndim > 2 and first not in rows
    is_segmenter = is_map and not named and not leads_to(first, last[0])
    return () if last[0] == first or is_segmenter else last[0]


def _spelt(place: Place) -> str:
    return "output" + "".join(f"[{key!r}]" for key in place)


class _WeightsUsed(TorchFunctionMode):
    """For each tensor, a bit for each matrix or kernel of the module that it was computed from."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._bits = WeakTensorKeyDictionary()
        for place, weight in enumerate(chain(module.parameters(), module.buffers())):
            self._bits[weight] = int(sum(side > 1 for side in weight.shape) > 1 or weight.ndim == 2) << place

    def of(self, tensor: Tensor) -> int:
        return self._bits.get(tensor, 0)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        bits = reduce(or_, (self.of(tensor) for _, tensor in tensors_of([args, kwargs])), 0)
        result = func(*args, **kwargs or {})
        for _, tensor in tensors_of(result):
            self._bits[tensor] = bits
        return result
