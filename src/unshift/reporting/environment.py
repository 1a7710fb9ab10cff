"""What a result was measured with."""

import platform
import sys

import numpy as np
import PIL
import torch
from torch import nn

import unshift

_MODEL_LIBRARIES = ("timm", "transformers", "torchvision")


def versions(model: nn.Module | None = None) -> dict[str, str]:
    """The versions of the software that decides a result, with the library that built the model."""
    homes = {type(module).__module__.partition(".")[0] for module in (() if model is None else model.modules())}
    builders = [sys.modules[name] for name in _MODEL_LIBRARIES if name in homes]
    packages = {package.__name__: str(package.__version__) for package in (unshift, torch, *builders, np, PIL)}
    return packages | {"Python": platform.python_version()}


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return f"{platform.machine()} CPU, {threads} thread{'s' * (threads > 1)}"
    return str(device)
