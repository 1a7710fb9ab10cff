"""Look inside a corrected model."""

import torch
from torch import Tensor

from unshift.npc.corrected import CorrectedModel


def site_outputs(module: CorrectedModel, batch: Tensor) -> dict[str, Tensor]:
    """Each site's activations after its correction, if it has one."""
    outputs: dict[str, Tensor] = {}
    module._observe = outputs.__setitem__
    try:
        with torch.no_grad():
            module(batch)
    finally:
        module._observe = None
    return outputs
