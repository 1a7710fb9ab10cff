"""The budget for harm: measure a fitted correction on held-out images, and weaken it until clean ones are safe."""

from typing import NamedTuple

import torch

from unshift.npc.record import Restraint
from unshift.npc.tuning.examples import Examples
from unshift.npc.tuning.student import Student

HARM_BUDGET = 0.005  # of clean accuracy
_LEAST_AGREEMENT = 0.9  # for a model whose confidences are too flat to show harm
# Ever harder restraints: the share of clean images that each covers, and how much of their correction it keeps.
_RESTRAINTS = ((0.0, 1.0), (0.95, 0.7), (1.0, 0.7), (1.0, 0.5), (1.0, 0.25), (1.0, 0.0))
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
    scores = student.shift_scores(held_out.clean(batch_size))
    for covered, kept in _RESTRAINTS:
        student.restraint = Restraint(below=scores.quantile(covered).item(), kept=kept)
        clean = torch.cat([student(batch) for batch in held_out.clean(batch_size)])
        harms, agreement = objective.harm(clean, wanted), objective.agreement(clean, wanted).mean().item()
        if harms.mean() + _MARGIN * harms.std() / len(harms) ** 0.5 <= HARM_BUDGET and agreement >= _LEAST_AGREEMENT:
            break

    outputs = [(objective.of_plain([batch]), student(batch)) for batch in held_out.shifted(batch_size)]
    before, after = (objective.agreement(torch.cat(each), wanted).mean().item() for each in zip(*outputs, strict=True))
    if after <= before or not student.active:
        return Verdict(before, before, 1.0, 0.0, helps=False)
    return Verdict(before, after, agreement, harms.mean().item(), helps=True)
