"""The budget for harm: measure a fitted correction on held-out images, and back off until clean ones are safe."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unshift.models.task import Task
from unshift.modules import shadow
from unshift.npc.calibration import Calibration
from unshift.npc.fast import NPC
from unshift.npc.outputs import logits_for
from unshift.npc.record import Restraint
from unshift.npc.tuning.examples import Examples

HARM_BUDGET = 0.005  # of clean accuracy
_LEAST_AGREEMENT = 0.9  # for a model whose confidences are too flat to show harm
# Ever harder restraints: the share of clean images that each covers, and how much of their correction it keeps.
_RESTRAINTS = ((0.0, 1.0), (0.95, 0.7), (1.0, 0.7), (1.0, 0.5), (1.0, 0.25), (1.0, 0.0))


class Verdict(NamedTuple):
    plain_agreement: float
    corrected_agreement: float
    clean_agreement: float
    harm: float
    helps: bool


def back_off(
    model: nn.Module, task: Task, fitted: Calibration, held_out: Examples, batch_size: int
) -> tuple[Calibration, Verdict]:
    """Weaken the correction of images that score like clean ones, until the harm is within budget.

    Harm falls about as the square of the strength, and gain more slowly, so weakening keeps more than switching off.
    """
    assert fitted.gate is not None
    plain, robust = shadow(model), NPC(model, fitted)
    teacher = task.distributions(logits_for(plain, task, held_out.clean(batch_size)))
    scores = torch.cat([robust.shift_score(batch) for batch in held_out.clean(batch_size)])

    def agreement(logits: Tensor) -> float:
        return (task.distributions(logits).argmax(2) == teacher.argmax(2)).float().mean().item()

    for covered, kept in _RESTRAINTS:
        restraint = Restraint(below=scores.quantile(covered).item(), kept=kept)
        candidate = replace(fitted, gate=replace(fitted.gate, restraint=restraint))
        robust = NPC(model, candidate)
        clean = logits_for(robust, task, held_out.clean(batch_size))
        harm = (
            (teacher.amax(2) - teacher.gather(2, task.distributions(clean).argmax(2, keepdim=True))[..., 0])
            .mean()
            .item()
        )
        if harm <= HARM_BUDGET and agreement(clean) >= _LEAST_AGREEMENT:
            break

    before, after = (agreement(logits_for(module, task, held_out.shifted(batch_size))) for module in (plain, robust))
    if after <= before:
        return replace(fitted, mixes={}, gate=None, bands=None), Verdict(before, before, 1.0, 0.0, helps=False)
    return candidate, Verdict(before, after, agreement(clean), harm, helps=True)
