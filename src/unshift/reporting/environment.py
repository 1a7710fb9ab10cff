"""What a result was measured with."""

import platform

import numpy as np
import PIL
import torch

import unshift


def versions() -> dict[str, str]:
    """The versions of the software that decides a result."""
    packages = {package.__name__: str(package.__version__) for package in (unshift, torch, np, PIL)}
    return packages | {"Python": platform.python_version()}


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return f"{platform.machine()} CPU, {threads} thread{'s' * (threads > 1)}"
    return str(device)
