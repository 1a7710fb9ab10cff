"""The test for a collapse, in which a model's answers crowd into far fewer classes than they should.

Images that really have few classes look the same. Each caller rules that out with what it has: labels, the answers
that another model is sure of, or images of no class.
"""

import torch
from torch import Tensor

_LEAST_KEPT = 0.65  # of the expected spread


def spread(counts: Tensor) -> float:
    """The effective number of classes: k for k equally common ones. Of several rows of counts, the geometric mean."""
    shares = counts / counts.sum(-1, keepdim=True).clamp(min=1)
    return float(torch.special.entr(shares).sum(-1).mean().exp())


def has_collapsed(counts: Tensor, expected: float = 2.0) -> bool:
    """Whether answers with these counts for each class fall far short of the expected spread.

    Any classifier should use two classes. It falls short of that when one class has about 95% of its answers.
    """
    return spread(counts) < _LEAST_KEPT * expected
