"""Telling a changed mix of classes from a shift.

A shift biases a model toward some classes. Pooled BatchNorm and distribution alignment remove that bias, and would
remove a true imbalance as well. No sign tells the two apart alone, so a logistic regression weighs a few.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, one_hot

from unshift.evidence.evidence import EARLY, PLAIN, POOLED, SOURCE, STUDENT, Evidence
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
    return _chance(pooling_signs(evidence), rules.pooling_weights) >= rules.least_chance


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


def has_same_mix(evidence: Evidence, rules: Rules = RULES) -> bool:
    """Whether the folder seems to hold the classes in about the source's shares."""
    assert evidence.source is not None
    if (helps := pooling_helps(evidence, rules)) or evidence.source.embeddings is None:
        return helps
    return _chance(same_mix_signs(evidence), rules.same_mix_weights) >= rules.least_chance


def same_mix_signs(evidence: Evidence) -> list[float]:
    """Whether the aligned classes differ as the source's do, the model's bias, and how evenly the plain vote falls."""
    source = evidence.source
    assert source is not None
    assert source.embeddings is not None
    aligned, classes = aligned_vote(evidence, student=False), one_hot(source.classes, evidence.classes).float()
    likeness = cosine_similarity(_contrasts(evidence.embeddings[0], aligned), _contrasts(source.embeddings, classes), 0)
    logits = evidence.logits - evidence.logits.mean(1, keepdim=True)
    bias = (logits.mean(0).norm() + 1e-6).log() - (logits.std(0).norm() + 1e-6).log()
    now, then = (torch.special.entr(each.mean(0)).sum() for each in (plain_vote(evidence, student=False), classes))
    return [likeness.item(), bias.item(), (now / then.clamp_min(1e-6)).clamp(max=1.2).item()]


def plain_vote(evidence: Evidence, student: bool = True) -> Tensor:
    """Probabilities from the opinions that assume nothing about the mix. The student replaces the biased model."""
    voters = _voters(evidence, student)
    names = voters.keys() & {STUDENT, SOURCE} if STUDENT in voters else voters.keys() - {POOLED}
    vote = sum(
        (weight * _scaled(logits) for name, (weight, logits) in voters.items() if name in names), torch.tensor(0.0)
    )
    return evidence.joint_graph.spread((_SHARPNESS * _scaled(vote)).softmax(1), RULES.propagation)


def aligned_vote(evidence: Evidence, student: bool = True) -> Tensor:
    """Probabilities that are alike for neighbours, and have the source's mix (Berthelot et al. 2020)."""
    assert evidence.source is not None
    shares = class_shares(evidence.source.classes, evidence.classes)
    shares = torch.where(shares > 0, shares, evidence.logits.softmax(1).mean(0))
    votes = [weight * _scaled(logits - logits.mean(0)) for weight, logits in _voters(evidence, student).values()]
    vote = _scaled(sum(votes, torch.tensor(0.0)))
    return evidence.joint_graph.spread(_aligned(_SHARPNESS * vote, shares), RULES.propagation)


def _voters(evidence: Evidence, student: bool) -> dict[str, tuple[float, Tensor]]:
    """The model's variants share one vote, as they share their errors. The student has seen both sites, so it leads."""
    variants = {name: each.logits for name, each in evidence.models.items() if name != STUDENT}
    voters = {name: (1.5 / len(variants), logits) for name, logits in variants.items()}
    if (logits := by_source(evidence)) is not None:
        voters[SOURCE] = 1.0, logits
    if student and STUDENT in evidence.models:
        logits = evidence.models[STUDENT].logits
        voters[STUDENT] = 8 * _standing(evidence, logits, variants.values()), logits
    return voters


def _standing(evidence: Evidence, logits: Tensor, rivals: Iterable[Tensor]) -> float:
    """From 0 to 1. Aligning the sites can tear classes apart, and the teacher's graph shows that as less coherence."""
    if not evidence.embeddings:
        return 1.0
    own, *others = (evidence.graph.coherence(each - each.mean(0)) for each in (logits, *rivals))
    return min(1, max(own, 0.01) / max(*others, 0.01)) ** 2


def _scaled(logits: Tensor) -> Tensor:
    logits = logits - logits.mean(1, keepdim=True)
    return logits / logits.square().mean().sqrt().clamp_min(1e-6)


def _aligned(logits: Tensor, shares: Tensor) -> Tensor:
    """Sinkhorn's scaling."""
    for _ in range(10):
        logits = logits + (shares.clamp_min(1e-9) / logits.softmax(1).mean(0).clamp_min(1e-9)).log()
    return logits.softmax(1)


def _contrasts(embeddings: Tensor, probabilities: Tensor) -> Tensor:
    """How each class's mean lies from the mean of all, weighted by its size."""
    sums = probabilities.T @ (embeddings - embeddings.mean(0))
    return (sums / probabilities.sum(0)[:, None].clamp_min(1e-3).sqrt()).flatten()


def _chance(signs: Sequence[float], weights: Sequence[float]) -> float:
    return (torch.tensor([*signs, 1.0]) @ torch.tensor(weights, dtype=torch.float32)).sigmoid().item()
