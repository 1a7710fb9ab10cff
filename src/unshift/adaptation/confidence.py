"""The adapted model's confidence: its temperature, and the value under which an answer is best called unsure."""

from typing import NamedTuple

import torch
from torch import Tensor

from unshift.adaptation.candidates import Candidate, can_refit_head
from unshift.adaptation.head import is_plain_linear
from unshift.adaptation.junk import held_out_junk
from unshift.adaptation.search import Search
from unshift.evidence.accuracy import UNJUDGED, estimate_accuracy

_SCALES = torch.logspace(-2, 2, 33, base=2)
_THRESHOLDS = torch.arange(1, 20) / 20
_LEAST_KEPT = 0.6
_LEAST_LEAD = 0.2  # of the bad answers that are marked over the good ones. Less is no better than chance.


class Unsure(NamedTuple):
    """A value for `unsure_below`, and the shares that follow from it."""

    below: float
    kept: float  # of the images that are of a class
    outliers_marked: float | None
    errors_marked: float | None  # by the belief, where it has grounds


@torch.no_grad()
def calibrate_confidence(search: Search, chosen: Candidate) -> None:
    """Scale a learner's head in place, so that its mean confidence is its expected accuracy: temperature scaling."""
    head, belief = chosen.network.classifier, search.belief
    if chosen.taught is None or not is_plain_linear(head):
        return
    answers = chosen.fair_answers(belief)
    expected = estimate_accuracy(belief, answers)
    if expected is None or not can_refit_head(chosen.network, search.survey.target.inputs(torch.arange(2))):
        return
    logits = chosen.readout.logits[answers != UNJUDGED]
    scale = min(_SCALES.tolist(), key=lambda each: abs(_confidence(each * logits).mean().item() - expected.estimate))
    for values in (*head.parameters(), chosen.readout.logits):
        values.mul_(scale)


def suggest_unsure(search: Search, chosen: Candidate) -> Unsure | None:
    """The value that best parts outliers, or else wrong answers, from the rest: by Youden's index."""
    belief, judged = search.belief, chosen.answers != UNJUDGED
    marked = (_confidence(chosen.readout.logits[judged])[:, None] < _THRESHOLDS).float()
    costs, errors, outliers = marked.mean(0), None, None
    if belief.grounded and chosen is not search.plain:
        wrong = 1 - belief.probabilities[judged].gather(1, chosen.answers[judged, None])[:, 0]
        errors = wrong @ marked / wrong.sum() if wrong.sum() >= 1 else None
    if (junk := search.survey.junk) is not None:
        held_out = held_out_junk(len(junk))
        logits = junk.read(chosen.network).logits
        unlearnt = logits[held_out] if held_out.any() and chosen.taught is not None else logits
        outliers = (_confidence(unlearnt)[:, None] < _THRESHOLDS).float().mean(0)
    if (caught := errors if outliers is None else outliers) is None:
        return None
    lead, best = (caught - costs).masked_fill(1 - costs < _LEAST_KEPT, 0).max(0)
    if lead < _LEAST_LEAD:
        return None
    of_outliers, of_errors = (None if each is None else each[best].item() for each in (outliers, errors))
    return Unsure(round(_THRESHOLDS[best].item(), 2), 1 - costs[best].item(), of_outliers, of_errors)


def _confidence(logits: Tensor) -> Tensor:
    return logits.softmax(1).amax(1)
