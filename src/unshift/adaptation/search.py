"""From the evidence to a model: making the candidates that the plan calls for, and choosing among them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from unshift.adaptation.adda.diagnosis import describe
from unshift.adaptation.adda.run import run_adda
from unshift.adaptation.adda.selection import Checkpoint, chosen_checkpoint
from unshift.adaptation.candidates import Candidate
from unshift.adaptation.learners import learn
from unshift.adaptation.old_site import Retention
from unshift.adaptation.survey import Survey
from unshift.evidence.belief import believe
from unshift.evidence.choice import Plan, agreement, choose, is_as_coherent, make_plan
from unshift.evidence.domain import capacity
from unshift.evidence.gathering import labels_of
from unshift.evidence.rules import RULES
from unshift.models.network import Network

_FIXED = "You chose this method, so it was not compared with the others."
_NOT_BETTER = "No new model did better than the plain one on images that it had not learnt."
_NEW_CLASSES = "Only a model that has learnt from your labels knows the new classes."
_OLD_SITE_LOST = "Each model that did better on the new images did worse on the source."


class Search:
    """`run` adds to `candidates`, and chooses one, with a reason."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self.options, self.plain = survey, survey.options, survey.plain
        self.candidates = list(survey.candidates)
        self.history: list[Checkpoint] = []  # ADDA's, if it ran
        self._retentions: dict[Network, Retention] = {}
        labels = labels_of(survey.scan, survey.problem.known)
        # Nothing but the labels knows a new class, however few they are.
        fewest = min(RULES.fewest_labels, len(labels.rows)) if self.options.added else RULES.fewest_labels
        self.belief = believe(survey.evidence, labels, replace(RULES, fewest_labels=fewest))

    def run(self) -> tuple[Candidate, str]:
        method = self.options.method
        if method in ("plain", "pooled-bn", "adda"):
            return self._adda() if method == "adda" else self.candidates[-1], _FIXED
        if method != "auto":
            self._learn()
            learners = [each for each in self.candidates if each.method == method]
            best = self._best_of(learners)
            return max(learners, key=self.agreement) if best is self.plain else best, _FIXED

        plan = Plan.LEARN if self.options.added else make_plan(self.belief, self.survey.drifted)
        if plan is Plan.POOL:
            return self.candidates[-1], plan.value
        if plan is Plan.LEARN_FROM_SOURCE and self.survey.evidence.small and (adda := self._coherent_adda()):
            return adda, "The images have drifted, and ADDA gives similar ones the same class."
        if plan not in (Plan.LEARN, Plan.LEARN_FROM_SOURCE):
            return self.plain, plan.value

        self._learn()
        healthy = [each for each in self.candidates[1:] if each.readout.logits.isfinite().all()]
        best = favourite = self._best_of(left := healthy)
        while not self._keeps_old_site(best):
            best = self._best_of(left := [each for each in left if each is not best])
        if self.options.added and best.taught is None:
            learners = [each for each in healthy if each.taught is not None]
            return max(learners, key=lambda each: (self._keeps_old_site(each), self.agreement(each))), _NEW_CLASSES
        if best is self.plain:
            return best, _NOT_BETTER if favourite is best else _OLD_SITE_LOST
        return best, plan.value

    def agreement(self, candidate: Candidate) -> float:
        return agreement(self.belief, candidate.answers)

    def retention(self, candidate: Candidate) -> Retention | None:
        """None without a source. It is measured once, and only where it matters, as it reads all of the source."""
        if (source := self.survey.source) and candidate.network not in self._retentions:
            self._retentions[candidate.network] = source.judge(candidate.network, changed=candidate is not self.plain)
        return self._retentions.get(candidate.network)

    def _keeps_old_site(self, candidate: Candidate) -> bool:
        return candidate is self.plain or (retention := self.retention(candidate)) is None or retention.is_kept()

    def _best_of(self, rivals: Sequence[Candidate]) -> Candidate:
        """One of these, or the plain model."""
        models = [self.plain, *rivals]
        return models[choose(self.belief, [each.answers for each in models])]

    def _adda(self) -> Candidate:
        problem, options, old_site = self.survey.problem, self.options, self.survey.source
        assert problem.source is not None
        assert old_site is not None
        source = problem.source.sample(capacity(problem.source.pixels[0].size))
        result = run_adda(
            problem.network,
            source.sample_inputs(),
            problem.target.sample_inputs(),
            taught=torch.from_numpy(~np.isin(source.indices, old_site.domain.indices[old_site.held_out])),
            seed=options.seed,
            resume=options.adda_resume,
            progress=options.progress,
            **options.adda,
        )
        self.history, description = result.history, f"ADDA at {describe(chosen_checkpoint(result.history))}"
        candidate = Candidate.unsupervised("adda", description, result.model, self.survey.target.read(result.model))
        self.candidates.append(candidate)
        return candidate

    def _coherent_adda(self) -> Candidate | None:
        """On digits ADDA is the better method. Where it costs the old site, the student learns from its answers."""
        adda, graph = self._adda(), self.belief.evidence.graph
        if not is_as_coherent(graph, adda.readout.logits, self.plain.readout.logits):
            return None
        if self._keeps_old_site(adda):
            return adda
        self.belief = replace(self.belief, guesses=adda.readout.logits.softmax(1), used=("ADDA",))
        return None

    def _learn(self) -> None:
        learners, self.belief = learn(self.survey, self.belief, self.candidates)
        self.candidates += learners
