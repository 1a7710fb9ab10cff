"""Random numbers for the views of a batch."""

import torch
from torch import Tensor


def uniform(images: Tensor, count: int) -> Tensor:
    """`count` numbers in -1..1 for each image."""
    return 2 * torch.rand(count, len(images), device=images.device) - 1
