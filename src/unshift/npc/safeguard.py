"""The check of a folder before its correction is trusted."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from unshift.models.model import Model
from unshift.modules import shadow
from unshift.npc.calibration import Calibration
from unshift.npc.fast import NPC

SAMPLE_SIZE = 96


class Choice(NamedTuple):
    share: float  # of the calibration's correction: 1 is all of it, and 0 the plain model
    reason: str


@torch.no_grad()
def choose_correction(model: Model, calibration: Calibration, sample: Iterable[Tensor]) -> Choice:
    """How much of the correction to use on a folder. `sample` is batches of its `ImageSet.sample(SAMPLE_SIZE)`."""
    plain, corrected = model.replace(module=shadow(model.plain.module)), model.replace(module=NPC(model, calibration))
    pairs = [[model.task.choices(each.logits(batch)).softmax(2) for each in (plain, corrected)] for batch in sample]
    before, after = (torch.special.entr(torch.cat(column).mean(0)).sum() for column in zip(*pairs, strict=True))
    if after < 0.8 * before:
        return Choice(0.0, "it crowds the answers into fewer classes")
    return Choice(1.0, "nothing speaks against it")
