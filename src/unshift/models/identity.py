"""When two models are the same. Whatever keeps or resumes a model's results asks here."""

import hashlib
import json
from itertools import chain

import torch
from torch import nn

from unshift.models.model import Model

_DIGITS = 16
# What changes a layer's result and leaves the shapes of its weights as they are.
_SETTINGS = ("eps", "stride", "padding", "dilation", "global_pool", "transform_input")


def model_identity(model: Model) -> str:
    """Hex digits that change with the model's weights, buffers, preprocessing, class names, task or calibration.

    Its name, its file and its device take no part. For the model without its calibration, pass `model.plain`.
    """
    described = [
        module_identity(model.module),
        model.preprocessing.model_dump(mode="json", exclude_defaults=True),  # a later release may add a field
        model.classes,
        [model.task, {name: value for name, value in vars(model.task).items() if value}],
    ]
    return hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:_DIGITS]


def module_identity(module: nn.Module) -> str:
    """The same for a bare module: the kinds and settings of its layers, and every value of every weight and buffer.

    Buffers that no state dict holds count too. Names do not, as libraries change them between releases.
    """
    layers = [type(layer).__name__ for layer in module.modules() if next(layer.children(), None) is None]
    settings = [vars(layer).get(name) for layer in module.modules() for name in _SETTINGS]
    settings = [value for value in settings if isinstance(value, int | float | str | tuple)]
    total = hashlib.sha256(json.dumps([layers, settings], default=str).encode())
    for _, tensor in chain(
        module.named_parameters(remove_duplicate=False), module.named_buffers(remove_duplicate=False)
    ):
        total.update(f"{tensor.dtype} {list(tensor.shape)}".encode())
        total.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()[:_DIGITS]
