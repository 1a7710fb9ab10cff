"""What people use in place of `check`."""

import numpy as np
import torch
from torch import Tensor

PERMUTATIONS = 200


def plain_mmd(reference: Tensor, images: Tensor) -> bool:
    """Whether a permutation test of the MMD, under a Gaussian kernel of the median distance, rejects at 5%."""
    both = torch.cat([reference, images])
    squares = torch.cdist(both, both).square()
    kernel = (-squares / squares.median()).exp()
    signs = np.repeat([1 / len(reference), -1 / len(images)], [len(reference), len(images)])
    orders = np.vstack([signs, np.random.default_rng(0).permuted(np.tile(signs, (PERMUTATIONS, 1)), axis=1)])
    weights = torch.from_numpy(orders).float()
    found = (weights @ kernel * weights).sum(1)
    return (found >= found[0]).float().mean().item() <= 0.05
