"""Look inside a corrected model."""

from typing import Any

import torch
from torch import Tensor, nn

from unshift.npc.corrected import CorrectedModel
from unshift.sites import Activation


@torch.no_grad()
def site_outputs(module: CorrectedModel, batch: Tensor) -> dict[str, Tensor]:
    """The activations of each call on maps or tokens, after its correction if it has one."""
    outputs: dict[str, Tensor] = {}

    def record_visits(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        def visit(name: str, value: Tensor, activation: Activation) -> Tensor:
            result = args[0](name, value, activation)
            if result.ndim > 2:
                outputs[name] = result.clone()
            return result

        return visit, *args[1:]

    with module._interceptor.register_forward_pre_hook(record_visits):
        module(batch)
    return outputs
