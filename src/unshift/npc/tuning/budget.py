"""The budget for harm: measure a fitted correction on held-out images, and back off until clean ones are safe."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unshift.modules import shadow
from unshift.npc.calibration import Calibration
from unshift.npc.fast import NPC
from unshift.npc.outputs import logits_for
from unshift.npc.tuning.examples import Examples

HARM_BUDGET = 0.003  # of clean accuracy
_LEAST_AGREEMENT = 0.9  # for a model whose confidences are too flat to show harm
_LEFT_ALONE = (0.25, 0.5, 0.75, 0.9, 1.0)


class Verdict(NamedTuple):
    plain_agreement: float
    corrected_agreement: float
    clean_agreement: float
    harm: float
    left_alone: float
    helps: bool


def back_off(model: nn.Module, fitted: Calibration, held_out: Examples, batch_size: int) -> tuple[Calibration, Verdict]:
    """Widen the dead zone until the harm is within budget. That spares clean images, and still corrects far ones."""
    assert fitted.gate is not None
    plain, robust = shadow(model), NPC(model, fitted)
    confidences = logits_for(plain, held_out.clean(batch_size)).softmax(1)
    scores = torch.cat([robust.shift_score(batch) for batch in held_out.clean(batch_size)])

    def agreement(logits: Tensor) -> float:
        return (logits.argmax(1) == confidences.argmax(1)).float().mean().item()

    candidate = fitted
    for left_alone in (0.0, *_LEFT_ALONE):
        if left_alone:
            candidate = replace(fitted, gate=replace(fitted.gate, dead_zone=scores.quantile(left_alone).item()))
            robust = NPC(model, candidate)
        clean = logits_for(robust, held_out.clean(batch_size))
        harm = (confidences.amax(1) - confidences.gather(1, clean.argmax(1, keepdim=True))[:, 0]).mean().item()
        if harm <= HARM_BUDGET and agreement(clean) >= _LEAST_AGREEMENT:
            break

    before, after = (agreement(logits_for(module, held_out.shifted(batch_size))) for module in (plain, robust))
    if after <= before:
        return replace(fitted, mixes={}, gate=None, bands=None), Verdict(before, before, 1.0, 0.0, 1.0, helps=False)
    return candidate, Verdict(before, after, agreement(clean), harm, left_alone, helps=True)
