"""Under torchrun, giving every process the main one's model. Weights travel on the CPU."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from unshift.adaptation.result import AdaptResult
from unshift.distributed import all_gather, from_main, is_main, is_sharing, sharing
from unshift.models.model import Model
from unshift.modules import shadow


def alike_everywhere(model: Model) -> Model:
    """Two GPUs may not have trained it alike."""
    return _with_state(model, from_main(partial(_state_of, model))) if is_sharing() else model


def concluded_by_main(conclude: Callable[[], AdaptResult], plain: Model) -> AdaptResult:
    """The other processes put its weights into a copy of the `plain` model."""
    if not is_sharing():
        return conclude()
    with sharing(False):
        own = conclude() if is_main() else None
    sent: Any = own and (_state_of(own.model), own.model.learnt_from, own.verdict, own.findings)
    weights, learnt, *account = all_gather(sent)[0]
    return own or AdaptResult(_with_state(plain, weights).replace(learnt_from=learnt), *account)


def _state_of(model: Model) -> dict[str, torch.Tensor]:
    return {name: tensor.cpu() for name, tensor in model.module.state_dict().items()}


def _with_state(model: Model, state: dict[str, torch.Tensor]) -> Model:
    module = copy.deepcopy(shadow(model.module))
    module.load_state_dict(state)
    return model.replace(module=module)
