"""A model's logits over several batches."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from unshift.models.task import Task
from unshift.modules import placement


@torch.no_grad()
def logits_for(model: nn.Module, task: Task, batches: Iterable[Tensor]) -> Tensor:
    device, dtype = placement(model)
    return torch.cat(
        [task.logits(model(batch.to(device, dtype, copy=True))).reshape(len(batch), -1) for batch in batches]
    )
