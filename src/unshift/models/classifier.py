"""A model together with what it takes to use it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError


@dataclass(frozen=True)
class Classifier:
    name: str  # as `--model` takes it
    model: nn.Module
    preprocessing: Preprocessing
    labels: Sequence[str] | None = None  # the name of each output


def logits_of(output: Any) -> Tensor:
    """The class scores in whatever a model returns: a tensor, a transformers object, a dict or a tuple."""
    if isinstance(output, Tensor):
        return output
    if isinstance(logits := getattr(output, "logits", None), Tensor):
        return logits
    if isinstance(output, Mapping) and output:
        return logits_of(output.get("logits", next(iter(output.values()))))
    if isinstance(output, tuple | list) and output:
        return logits_of(output[0])
    raise UnshiftError(f"The model returns a {type(output).__name__} without logits; is it an image classifier?")
