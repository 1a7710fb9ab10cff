"""Class probabilities for each image from all the evidence, and whether anything but the model grounds them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from unshift.evidence.evidence import LABELS, NAMES, PLAIN, POOLED, SOURCE, Evidence, Labels
from unshift.evidence.few_labels import extend
from unshift.evidence.graph import directions, narrowed
from unshift.evidence.mix import pooling_helps, vote
from unshift.evidence.opinions import by_source, completed, objection_to_names
from unshift.evidence.rules import RULES, Rules

_FLOOR = 0.01  # a shifted model is often sure and wrong
_TRUSTED, _UNTRUSTED = 0.7, 0.15  # an opinion's weight, before labels test it


@dataclass(frozen=True)
class Belief:
    evidence: Evidence
    labels: Labels
    guesses: Tensor  # (images, classes) probabilities. No image's own label has gone into its row.
    unaided: Tensor | None  # probabilities that may score the model. None if there are no grounds.
    used: tuple[str, ...]  # what went into the guesses, beside the model
    objection: str | None = None  # why the class names did not, as the end of a sentence

    @property
    def grounded(self) -> bool:
        return self.unaided is not None

    @cached_property
    def probabilities(self) -> Tensor:
        truth = one_hot(self.labels.classes, self.evidence.classes).float()
        return self.guesses.index_put((self.labels.rows,), truth)

    @property
    def pseudo_labels(self) -> Tensor:
        return self.probabilities.argmax(1)

    @cached_property
    def reach(self) -> Tensor:
        """From 0 to 1, how like each image is to the nearest other one that has a label."""
        vectors, rows = self.evidence.smoothed, self.labels.rows
        if not len(rows):
            return torch.ones(len(vectors))
        similarity = (vectors @ vectors[rows].T).index_put((rows, torch.arange(len(rows))), torch.tensor(0.0))
        return (similarity.amax(1) / RULES.reach).clamp(0, 1) ** 2

    @cached_property
    def labelled(self) -> Tensor:
        return torch.isin(torch.arange(len(self.evidence)), self.labels.rows)


def believe(evidence: Evidence, labels: Labels | None = None, rules: Rules = RULES) -> Belief:
    labels, objection = labels or Labels(), objection_to_names(evidence, rules)
    if evidence.names is not None and objection is None:
        belief = _from_names(evidence, labels, completed(evidence.names, evidence.logits), rules)
    elif evidence.source is not None:
        belief = Belief(evidence, labels, vote(evidence), None, (SOURCE,), objection)
    else:
        logits = evidence.models[POOLED if pooling_helps(evidence, rules) else PLAIN].logits
        belief = Belief(
            evidence, labels, evidence.graph.spread(logits.softmax(1), rules.propagation), None, (), objection
        )
    return _with_labels(belief, rules) if len(labels.rows) >= rules.fewest_labels else belief


def _from_names(evidence: Evidence, labels: Labels, names: Tensor, rules: Rules) -> Belief:
    """How often neighbours agree, their coherence, stands in for accuracy. The model counts less if it has less."""
    graph, model = evidence.graph, evidence.logits
    coherence = graph.coherence(names)
    weight = min(1, max(graph.coherence(model), 0) / coherence) ** 2
    guesses = graph.spread((names + weight * (model.softmax(1) + _FLOOR).log()).softmax(1), rules.propagation)
    unaided = _sharpened(graph.spread(names.softmax(1), rules.propagation), (1 + coherence) / 2)
    return Belief(evidence, labels, _sharpened(guesses, (1 + coherence) / 2), unaided, (NAMES,))


def _sharpened(probabilities: Tensor, confidence: float) -> Tensor:
    """At the temperature that gives about this mean confidence. Propagation leaves them flatter than they deserve."""
    tries = ((power * probabilities.clamp_min(1e-9).log()).softmax(1) for power in torch.logspace(-1, 3, 13, base=2))
    return min(tries, key=lambda each: abs(each.amax(1).mean().item() - confidence))


def _with_labels(before: Belief, rules: Rules) -> Belief:
    evidence, labels = before.evidence, before.labels
    variants = {name: evidence.models[name] for name in (PLAIN, POOLED) if name in evidence.models}
    opinions = {name: (_UNTRUSTED, each.logits.softmax(1)) for name, each in variants.items()}
    if (logits := by_source(evidence)) is not None:
        opinions[SOURCE] = _UNTRUSTED, logits.softmax(1)
    if before.grounded:
        opinions[NAMES] = _TRUSTED, before.guesses
    elif evidence.names is not None:
        names = completed(evidence.names, evidence.logits).softmax(1)
        opinions[NAMES] = _UNTRUSTED, evidence.graph.spread(names, rules.propagation)

    embeddings = [*evidence.embeddings, *(each.features for each in variants.values())]
    vectors = [*(directions(narrowed(each)) for each in embeddings), evidence.smoothed]
    guesses, weights = extend(labels, vectors, list(opinions.values()), ~evidence.learnt)
    weighed = dict(zip(opinions, weights, strict=True))
    used = (LABELS, *(name for name in (NAMES, SOURCE) if weighed.get(name, 0) >= _UNTRUSTED))
    objection = None if NAMES in used else "do not fit your labels" if NAMES in weighed else before.objection
    unaided = guesses
    if len(labels.classes.unique()) < evidence.classes:
        # An image that is like none of the labelled ones may be of a class that they lack.
        reach = before.reach[:, None]
        unknown = (before.guesses + 1 / evidence.classes) / 2 if before.unaided is None else before.unaided
        guesses, unaided = before.guesses.lerp(guesses, reach), unknown.lerp(guesses, reach)
    tested = int((~evidence.learnt[labels.rows]).sum()) >= rules.fewest_labels
    return Belief(evidence, labels, guesses, unaided if tested else before.unaided, used, objection)
