"""Choosing the device that a model runs on, and its precision there."""

import os
import re
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from unshift.errors import UnshiftError


def resolve_device(name: str | None = None) -> torch.device:
    """The device of that name. None and "auto" give a usable CUDA GPU if there is one; under torchrun, its own."""
    if chosen := name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(str(name).lower())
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
    if device.type == "cuda" and (cause := _lacks_kernels(index)):
        if not chosen:
            raise UnshiftError(f"{cause}; install a build of PyTorch for that card, or use --device cpu.")
        warnings.warn(f"{cause}, so the CPU is used.", stacklevel=1)
        return torch.device("cpu")
    if count > 1:
        torch.accelerator.set_device_index(index)
    return torch.device(device.type, index)


def _lacks_kernels(index: int) -> str | None:
    """Why this build cannot run on a card. `sm_80` serves 8.0 to 8.9, and `compute_80` every card from 8.0."""
    listed = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))  # none for AMD's cards
    built = sorted((int(major), int(minor), kind) for kind, major, minor in listed)
    try:
        with warnings.catch_warnings(action="ignore"):  # torch says the same in a dozen lines
            card = torch.cuda.get_device_capability(index)
    except (RuntimeError, AssertionError):  # CUDA does not start, as its first use will explain
        return None
    if not built or any(
        (major, minor) <= card and (kind == "compute" or major == card[0]) for major, minor, kind in built
    ):
        return None
    age = "old" if card < built[-1][:2] else "new"
    return (
        f"The GPU (compute capability {card[0]}.{card[1]}) is too {age} for this build of PyTorch {torch.__version__}"
    )


def batch_size_for(device: torch.device, on_a_cpu: int) -> int:
    """For a pass without gradients. A GPU takes that many images for each 2 GiB that it has, up to 16 times as many."""
    if device.type != "cuda":
        return on_a_cpu
    return on_a_cpu * max(1, min(16, torch.cuda.get_device_properties(device).total_memory // 2**31))


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def mixed_precision(device: torch.device, enabled: bool) -> torch.autocast:
    # Inside another autocast, even one that is off, the cache would keep the first step's weights for good.
    return torch.autocast(device.type if enabled else "cpu", torch.bfloat16, enabled, cache_enabled=False)


@torch.no_grad()
def gains_from_bfloat16(model: Callable[[Tensor], Tensor], images: Tensor) -> bool:
    """Whether mixed precision suits a large model: with instructions for it, it takes half the time or less."""
    if not has_bfloat16(images.device):
        return False
    exact = model(images)
    try:
        with mixed_precision(images.device, True):
            return bool((model(images) - exact).norm() < 0.1 * exact.norm())
    except RuntimeError:  # a layer that mixes types
        return False
