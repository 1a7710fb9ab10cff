"""Telling a changed mix of classes from a shift.

A shift biases a model toward some classes. Pooled BatchNorm and distribution alignment remove that bias, and would
remove a true imbalance as well. With the model alone no one sign tells the two apart, so a logistic regression weighs a
few. With a source, a second opinion does.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unshift.evidence.evidence import EARLY, PLAIN, POOLED, STUDENT, Evidence
from unshift.evidence.graph import class_shares
from unshift.evidence.opinions import by_source
from unshift.evidence.rules import RULES, Rules

_SHARPNESS = 2  # of a vote, in deviations of its logits


def pooling_helps(evidence: Evidence, rules: Rules = RULES) -> bool:
    if evidence.moves is None:
        return False
    if evidence.small:  # the regression knows only photos
        plain, pooled = (evidence.graph.coherence(evidence.models[name].logits) for name in (PLAIN, POOLED))
        one_class = class_shares(evidence.logits.argmax(1), 1).max() >= rules.one_class
        return pooled >= max(rules.clear_coherence if one_class else rules.least_coherence, plain + rules.pooled_lead)
    odds = torch.tensor([*pooling_signs(evidence), 1.0]) @ torch.tensor(rules.pooling_weights, dtype=torch.float32)
    return odds.sigmoid().item() >= rules.least_chance


def pooling_signs(evidence: Evidence) -> list[float]:
    """A new style moves the early layers, and their statistics change many answers.

    A new mix moves the late layers, and pooling those then costs confidence.
    """
    assert evidence.moves is not None
    early, late = evidence.moves.tensor_split(2) if len(evidence.moves) > 1 else [evidence.moves] * 2
    plain, partly, wholly = (evidence.models[name].logits for name in (PLAIN, EARLY, POOLED))
    changed = (plain.argmax(1) != partly.argmax(1)).float().mean()
    surer = (wholly.softmax(1).amax(1) - partly.softmax(1).amax(1)).mean() / (1 - 1 / evidence.classes)
    return [sign.item() for sign in ((early.mean() + 1e-6).log(), changed, (late.mean() + 1e-6).log(), surer)]


def vote(evidence: Evidence) -> Tensor:
    """Probabilities from the student, or else the model, and from the teacher's view of the source.

    Each loses its bias, and their sum is aligned to the likely mix (Berthelot et al. 2020).
    """
    own, probe = evidence.models.get(STUDENT, evidence.models[PLAIN]).logits, by_source(evidence)
    shares = likely_mix(evidence, own, evidence.logits if probe is None else probe)
    votes = torch.stack([_scaled(each - each.mean(0)) for each in (own, probe) if each is not None])
    return evidence.joint_graph.spread(_aligned(_SHARPNESS * _scaled(votes.sum(0)), shares), RULES.propagation)


def likely_mix(evidence: Evidence, one: Tensor, other: Tensor) -> Tensor:
    """The classes' shares: the source's, moved toward those of two opinions as far as these depart from it alike.

    A true imbalance shows in both. A shift biases each in its own way.
    """
    assert evidence.source is not None
    usual = class_shares(evidence.source.classes, evidence.classes)
    usual = normalize(torch.where(usual > 0, usual, evidence.logits.softmax(1).mean(0)), p=1, dim=0)

    def departure(logits: Tensor) -> Tensor:
        spread = evidence.joint_graph.spread((_SHARPNESS * _scaled(logits)).softmax(1), RULES.propagation)
        return class_shares(spread.argmax(1), evidence.classes) - usual

    first, second = departure(one), departure(other)
    concordance = 2 * first @ second / (first @ first + second @ second).clamp_min(1e-9)  # Lin (1989)
    return usual + concordance.clamp_min(0).square() * (first + second) / 2


def _scaled(logits: Tensor) -> Tensor:
    logits = logits - logits.mean(1, keepdim=True)
    return logits / logits.square().mean().sqrt().clamp_min(1e-6)


def _aligned(logits: Tensor, shares: Tensor) -> Tensor:
    """Sinkhorn's scaling."""
    for _ in range(10):
        logits = logits + (shares.clamp_min(1e-9) / logits.softmax(1).mean(0).clamp_min(1e-9)).log()
    return logits.softmax(1)
