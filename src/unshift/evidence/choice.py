"""What to do about the evidence, and which of the resulting models to keep."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np
from torch import Tensor

from unshift.evidence.accuracy import UNJUDGED, accuracy_draws
from unshift.evidence.belief import Belief
from unshift.evidence.graph import Graph
from unshift.evidence.mix import pooling_helps
from unshift.evidence.rules import RULES, Rules


class Plan(Enum):
    """Each value is the reason for it."""

    LEARN = "The evidence gives more images the right class than the model does."
    LEARN_FROM_SOURCE = "The images have drifted, and the source shows what each class looks like."
    POOL = "The images differ in style from those that the model knows, and seem to have its mix of classes."
    KEEP_AS_GOOD = "Nothing that could be learnt is clearly better than the model's own answers."
    KEEP_NO_DRIFT = "The images are like those of the source."
    KEEP_ONE_CLASS = "It gives every image one class. Only labels or the source can show whether that is right."
    KEEP_NO_GROUNDS = "Nothing shows that a change would help."


class OldSite(NamedTuple):
    """Whether each of some source images is right, before and after."""

    before: Tensor
    after: Tensor

    def is_kept(self, rules: Rules = RULES) -> bool:
        lost, won = self._changes()
        return lost - won <= rules.most_lost * len(self.before) + 2 * math.sqrt(lost + won)

    def possible_loss(self) -> float:
        """The upper end of a 95% interval for the share that the whole site loses (Agresti and Min 2005)."""
        (lost, won), count = self._changes(), len(self.before) + 2
        return (lost - won + 1.96 * math.sqrt(lost + won + 1 - (lost - won) ** 2 / count)) / count

    def _changes(self) -> tuple[int, int]:
        return int((self.before & ~self.after).sum()), int((self.after & ~self.before).sum())


def gain_draws(belief: Belief, answers: Tensor, rules: Rules = RULES) -> np.ndarray | None:
    """Draws of how much more accurate these answers are than the plain model's."""
    plain = belief.evidence.logits.argmax(1)
    new, old = (accuracy_draws(belief, each, rules=rules) for each in (answers, plain))
    return None if new is None or old is None else new - old[::-1]  # the draws share a seed


def make_plan(belief: Belief, drifted: bool | None, rules: Rules = RULES) -> Plan:
    evidence = belief.evidence
    if (gains := gain_draws(belief, belief.guesses.argmax(1), rules)) is not None:
        if gains.mean() >= rules.least_gain and (gains > 0).mean() >= rules.least_certainty:
            return Plan.LEARN
        # Where most images have a true label, those are the gain, however poorly the others predict them.
        wrong = (
            (belief.labelled & ~evidence.learnt & (evidence.logits.argmax(1) != belief.pseudo_labels)).float().mean()
        )
        return Plan.LEARN if wrong >= 5 * rules.least_gain else Plan.KEEP_AS_GOOD
    if len(belief.labels.rows) >= rules.fewest_labels:  # the model has learnt them all, so they cannot judge it
        return Plan.LEARN
    if evidence.source is not None:
        return Plan.KEEP_NO_DRIFT if drifted is False else Plan.LEARN_FROM_SOURCE
    if not evidence.small and evidence.logits.softmax(1).mean(0).max() >= rules.sure_of_one_class:
        return Plan.KEEP_ONE_CLASS
    return Plan.POOL if pooling_helps(evidence, rules) else Plan.KEEP_NO_GROUNDS


def is_as_coherent(graph: Graph, logits: Tensor, plain: Tensor, rules: Rules = RULES) -> bool:
    """Whether these are other answers, and hang together about as well. Merging classes also makes answers coherent."""
    needed = max(rules.least_coherence, graph.coherence(plain) - rules.small_cost)
    return graph.coherence(logits) >= needed and not logits.argmax(1).equal(plain.argmax(1))


def agreement(belief: Belief, answers: Tensor, among: Tensor | None = None) -> float:
    """With the pseudo-labels, on the images that the model had not learnt."""
    return (answers == belief.pseudo_labels)[answers != UNJUDGED if among is None else among].float().mean().item()


def choose(belief: Belief, answers: Sequence[Tensor], rules: Rules = RULES) -> int:
    """The place of the best model, among the plain one's answers and those of ever stronger learners.

    Each must agree with the pseudo-labels more than the plain model does, and not clearly less than the best before it.
    """
    best = 0
    for place, own in enumerate(answers[1:], 1):
        judged = own != UNJUDGED
        lead, over_best = (agreement(belief, own) - agreement(belief, answers[other], judged) for other in (0, best))
        noise = math.sqrt((own != answers[best])[judged].sum()) / int(judged.sum())
        if lead > 0 and over_best >= -(0 if judged.all() else rules.student_allowance + 2 * noise):
            best = place
    return best
