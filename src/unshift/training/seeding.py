"""Repeatable randomness that leaves the caller's generators as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_CPU = torch.device("cpu")


@contextmanager
def seeded(*keys: int, device: torch.device = _CPU) -> Iterator[None]:
    """Inside the block, torch's random numbers on the CPU and on `device` depend on `keys` alone.

    Keyed by seed and epoch, a resumed run draws what an unbroken one would, with no generator state to store.
    """
    seed = int(np.random.SeedSequence([key % 2**64 for key in keys]).generate_state(1)[0])
    accelerators = [] if device.type == "cpu" else [device]
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            torch.get_device_module(accelerator).set_rng_state(state, accelerator)
        cudnn.deterministic, cudnn.benchmark = True, False
        try:
            yield
        finally:
            cudnn.deterministic, cudnn.benchmark = before
