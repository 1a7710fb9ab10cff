"""Choosing the device that a model runs on, and its precision there."""

import os
from collections.abc import Callable

import torch
from torch import Tensor

from unshift.errors import UnshiftError


def resolve_device(name: str | None = None) -> torch.device:
    """The device of that name. None and "auto" give a CUDA GPU if there is one; under torchrun, this process's own."""
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name.lower())
    except RuntimeError as error:
        raise UnshiftError(f"Unknown device {name!r}; use auto, cpu, cuda, cuda:N or mps.") from error
    if device.type == "cpu":
        return torch.device("cpu")

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None or accelerator.type != device.type:
        raise UnshiftError(f"PyTorch {torch.__version__} finds no {device.type} device here; use --device cpu.")
    count = torch.accelerator.device_count()
    index = int(os.environ.get("LOCAL_RANK", 0)) % count if device.index is None else device.index
    if index >= count:
        raise UnshiftError(f"There is no device {name}: this machine's last is {device.type}:{count - 1}.")
    if count > 1:
        torch.accelerator.set_device_index(index)
    return torch.device(device.type, index)


@torch.no_grad()
def gains_from_bfloat16(model: Callable[[Tensor], Tensor], images: Tensor) -> bool:
    """Whether autocast suits a large model: on a CPU with bfloat16 instructions, it takes half the time."""
    if not (images.is_cpu and torch.cpu.get_capabilities().get("avx512_bf16", False)):
        return False
    exact = model(images)
    try:
        with torch.autocast("cpu", cache_enabled=False):
            return bool((model(images) - exact).norm() < 0.1 * exact.norm())
    except RuntimeError:  # a layer that mixes types
        return False
