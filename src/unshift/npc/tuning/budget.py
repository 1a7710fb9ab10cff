"""The budget for harm: measure a fitted correction on held-out images, and weaken it until clean ones are safe."""

from typing import NamedTuple

import torch
from torch import Tensor

from unshift.npc.gate import shares_kept
from unshift.npc.record import Restraint
from unshift.npc.tuning.examples import Examples
from unshift.npc.tuning.student import Student

HARM_BUDGET = 0.005  # of clean accuracy
_LEAST_AGREEMENT = 0.9  # for a model whose confidences are too flat to show harm
# A restraint covers a share of the clean images, and keeps a share of their correction.
_COVERED, _KEPT = (0.8, 0.9, 0.95, 0.98, 1.0), (0.85, 0.7, 0.5, 0.25, 0.0)
_MARGIN = 0.5  # standard errors. With a whole one, two changed answers in 600 would be too many.


class Verdict(NamedTuple):
    plain_agreement: float
    corrected_agreement: float
    clean_agreement: float
    harm: float
    helps: bool


@torch.no_grad()
def restrain(student: Student, held_out: Examples, batch_size: int) -> Verdict:
    """Weaken the correction of images that score like clean ones, until the harm is within budget, with a margin.

    Harm falls about as the square of the strength, and gain more slowly, so weakening keeps more than switching off.
    """
    objective = student.objective
    wanted = objective.of_plain(held_out.clean(batch_size))

    def corrected(restraint: Restraint) -> Tensor:
        student.restraint = restraint
        return torch.cat([student(batch) for batch in held_out.clean(batch_size)])

    def is_safe(outputs: Tensor) -> bool:
        harms, agreement = objective.harm(outputs, wanted), objective.agreement(outputs, wanted).mean()
        bound = harms.mean() + _MARGIN * harms.std() / len(harms) ** 0.5
        return bool(bound <= HARM_BUDGET and agreement >= _LEAST_AGREEMENT)

    clean = whole = corrected(Restraint())
    if not is_safe(whole):
        scores = student.shift_scores(held_out.clean(batch_size))
        for restraint in _mildest_first(scores, student.shift_scores(held_out.shifted(batch_size))):
            # Outputs move about in proportion to the correction, which rules most restraints out without a pass.
            estimate = wanted.lerp(whole.nan_to_num(), shares_kept(scores, restraint).to(wanted))
            if is_safe(estimate) and is_safe(clean := corrected(restraint)):
                break

    outputs = [(objective.of_plain([batch]), student(batch)) for batch in held_out.shifted(batch_size)]
    before, after = (objective.agreement(torch.cat(each), wanted).mean().item() for each in zip(*outputs, strict=True))
    if after <= before or not student.active:
        return Verdict(before, before, 1.0, 0.0, helps=False)
    agreement, harm = objective.agreement(clean, wanted), objective.harm(clean, wanted)
    return Verdict(before, after, agreement.mean().item(), harm.mean().item(), helps=True)


def _mildest_first(clean_scores: Tensor, shifted_scores: Tensor) -> list[Restraint]:
    """By how much of the correction they leave to shifted images. The last leaves none to any of the clean ones."""
    restraints = [
        Restraint(below=clean_scores.quantile(share).item(), kept=kept) for share in _COVERED for kept in _KEPT
    ]
    return sorted(restraints, key=lambda restraint: -shares_kept(shifted_scores, restraint).mean().item())
