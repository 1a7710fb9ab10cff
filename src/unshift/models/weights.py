"""Weights files: plain safetensors from anywhere, and our own, which also say what model they are for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor, nn
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError
from unshift.files import PathLike
from unshift.models.model import Model
from unshift.tensorfile import FileFormat, read_tensors

WEIGHTS = FileFormat("weights", version=1, max_bytes=8 * 2**30)

PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".tar")


class WeightsRecord(BaseModel):
    architecture: str  # as `--model` takes it
    preprocessing: Preprocessing
    labels: list[str] | None


@dataclass(frozen=True)
class Weights:
    path: Path
    state: dict[str, Tensor]
    record: WeightsRecord | None  # None in a file that unshift did not write

    def describe(self) -> dict[str, Any]:
        record = self.record.model_dump(mode="json") if self.record else {"architecture": None}
        return record | {"tensors": len(self.state), "values": sum(tensor.numel() for tensor in self.state.values())}


def save_classifier(classifier: Model, path: PathLike) -> None:
    """Write a file that `--model` takes alone. `classifier.name` must name the architecture."""
    labels = None if classifier.classes is None else list(classifier.classes)
    record = WeightsRecord(architecture=classifier.name, preprocessing=classifier.preprocessing, labels=labels)
    WEIGHTS.write(path, classifier.module.state_dict(), record.model_dump(mode="json"))


def read_weights(path: PathLike) -> Weights:
    path = Path(path)
    refuse_pickle(path)
    state, metadata = read_tensors(path, kind=WEIGHTS.kind, max_bytes=WEIGHTS.max_bytes)
    if not metadata.get("format", "").startswith("unshift-"):
        consume_prefix_in_state_dict_if_present(state, "module.")  # left by DataParallel
        return Weights(path, state, None)
    try:
        return Weights(path, state, WeightsRecord.model_validate(WEIGHTS.record(path, state, metadata)))
    except ValidationError as error:
        raise WEIGHTS.damaged(path, "its description of the model is not valid") from error


def refuse_pickle(path: Path) -> None:
    if path.suffix.lower() in PICKLE_SUFFIXES:
        raise UnshiftError(
            f"{path} looks like a pickle, which can run code and is never opened; load it into your model in Python "
            "and convert it with safetensors.torch.save_model(model, 'model.safetensors')."
        )


def load_into(model: nn.Module, weights: Weights, architecture: str) -> None:
    """Give the model these weights, resizing its head if they have another number of classes."""
    _resize_heads(model, weights.state)
    if difference := _difference(model.state_dict(), weights.state):
        raise UnshiftError(f"The weights in {weights.path} do not fit {architecture}: {difference}.")
    model.load_state_dict(weights.state, strict=False)


def _resize_heads(model: nn.Module, state: dict[str, Tensor]) -> None:
    # Resizing a layer that is not a head leaves the next layer's input wrong, which `_difference` reports.
    for name, layer in model.named_modules():
        stored = state.get(f"{name}.weight")
        if stored is None or not isinstance(layer, nn.Linear | nn.Conv2d):
            continue
        if stored.shape != layer.weight.shape and stored.shape[1:] == layer.weight.shape[1:]:
            layer.weight = nn.Parameter(torch.empty(stored.shape))
            if layer.bias is not None:
                layer.bias = nn.Parameter(torch.empty(len(stored)))
            setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", len(stored))


def _difference(expected: dict[str, Tensor], stored: dict[str, Tensor]) -> str | None:
    # safetensors stores tied weights under one of their names, and inference never reads BatchNorm's counter.
    filled = {tensor.data_ptr() for name, tensor in expected.items() if name in stored}
    for name, tensor in expected.items():
        if name not in stored:
            if tensor.data_ptr() not in filled and not name.endswith("num_batches_tracked"):
                return f"the file lacks {name}"
        elif stored[name].shape != tensor.shape:
            return f"{name} has shape {tuple(stored[name].shape)}, and the model's has {tuple(tensor.shape)}"
    return next((f"the model has no {name}" for name in stored if name not in expected), None)
