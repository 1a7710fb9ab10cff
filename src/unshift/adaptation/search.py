"""From the evidence to a model: making the candidates that the plan calls for, and choosing among them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unshift.adaptation.adda.diagnosis import describe
from unshift.adaptation.adda.run import run_adda
from unshift.adaptation.adda.selection import Checkpoint, chosen_checkpoint
from unshift.adaptation.candidates import (
    Candidate,
    can_refit_head,
    head_candidate,
    hold_out,
    lesson_of,
    with_head,
)
from unshift.adaptation.distillation import principal_directions
from unshift.adaptation.junk import flat_lesson, outliers_of
from unshift.adaptation.lesson import Lesson
from unshift.adaptation.old_site import Source
from unshift.adaptation.problem import Problem, most_of_source
from unshift.adaptation.stream import Stream
from unshift.adaptation.student import Student
from unshift.adaptation.teaching import Teaching, needs_votes
from unshift.data.loading import OnSkip
from unshift.evidence.batch_norm import batch_norms, pool_batch_norm
from unshift.evidence.belief import Belief, believe
from unshift.evidence.choice import Plan, agreement, choose, is_as_coherent, make_plan
from unshift.evidence.domain import Domain, capacity
from unshift.evidence.evidence import POOLED, Evidence, Examples
from unshift.evidence.gathering import from_scan, labels_of, with_pooling, with_teacher
from unshift.evidence.graph import narrowed
from unshift.evidence.opinions import names_are_grounds
from unshift.evidence.outliers import blank_frames
from unshift.evidence.rules import RULES
from unshift.evidence.scan import Scanner
from unshift.files import PathLike
from unshift.teacher import Teacher
from unshift.teacher.ensemble import typical_side
from unshift.training import RunState

METHODS = ("auto", "plain", "pooled-bn", "adda", "self-training", "teacher")

_MOST_EXAMPLES = 256
_FIXED = "You chose this method, so it was not compared with the others."
_NOT_BETTER = "No new model did better than the plain one on images that it had not learnt."
_NEW_CLASSES = "Only a model that has learnt from your labels knows the new classes."
_OLD_SITE_LOST = "Each model that did better on the new images did worse on the source."


@dataclass(frozen=True)
class Options:
    method: str
    seed: int
    trust_names: bool
    adda: dict[str, Any]  # for `run_adda`
    student: dict[str, Any]  # for `Student`
    adda_resume: PathLike | None
    state: RunState
    progress: bool
    added: list[str]  # the classes that the model was given, and has yet to learn
    on_skip: OnSkip


@dataclass
class Search:
    """It is made by gathering the evidence. `run` fills `belief` and `candidates`, and chooses, with a reason."""

    problem: Problem
    teacher: Teacher | None
    options: Options
    candidates: list[Candidate] = field(default_factory=list)
    history: list[Checkpoint] = field(default_factory=list)  # ADDA's, if it ran
    belief: Belief = field(init=False)
    junk: Domain | None = None  # the outliers, which `target` no longer holds

    def __post_init__(self) -> None:
        problem, progress = self.problem, self.options.progress
        self.target = problem.target.sample(problem.most_taught, list(problem.known))
        self.scanner = scanner = Scanner(problem.model, self.options.on_skip, None, progress, problem.network)
        self.scan = scanner.scan(self.target)
        most = min(problem.most_taught, most_of_source(problem.model))
        self.source = Source.of(problem.source, scanner, self.target, most) if problem.source else None
        self.drifted = self.source.has_drifted(self.scan, scanner) if self.source else None
        self.plain = Candidate.unsupervised(
            "plain", "the plain model", problem.network, scanner.readout(self.scan, self.target)
        )
        self.candidates.append(self.plain)
        self._evidence = self._without_outliers(self._gather())

    def run(self) -> tuple[Candidate, str]:
        method, labels = self.options.method, labels_of(self.scan, self.problem.known)
        # Nothing but the labels knows a new class, however few they are.
        rules = (
            replace(RULES, fewest_labels=min(RULES.fewest_labels, len(labels.rows))) if self.options.added else RULES
        )
        self.belief = believe(evidence := self._evidence, labels, rules)
        if method in ("plain", "pooled-bn", "adda"):
            return self._adda() if method == "adda" else self.candidates[-1], _FIXED
        if method != "auto":
            self._learn()
            learners = [each for each in self.candidates if each.method == method]
            best = choose(self.belief, [each.answers for each in (self.plain, *learners)])
            return learners[best - 1] if best else max(learners, key=self.agreement), _FIXED

        plan = Plan.LEARN if self.options.added else make_plan(self.belief, self.drifted)
        if plan is Plan.POOL:
            return self.candidates[-1], plan.value
        if plan is Plan.LEARN_FROM_SOURCE and evidence.small and (adda := self._coherent_adda()):
            return adda, "The images have drifted, and ADDA gives similar ones the same class."
        if plan not in (Plan.LEARN, Plan.LEARN_FROM_SOURCE):
            return self.plain, plan.value

        self._learn()
        healthy = [each for each in self.candidates[1:] if each.readout.logits.isfinite().all()]
        kept = [each for each in healthy if self._keeps_old_site(each)]
        best, regardless = (
            choose(self.belief, [each.answers for each in (self.plain, *some)]) for some in (kept, healthy)
        )
        if self.options.added and not (best and kept[best - 1].taught is not None):
            learners = [each for each in healthy if each.taught is not None]
            return max(learners, key=lambda each: (self._keeps_old_site(each), self.agreement(each))), _NEW_CLASSES
        return (kept[best - 1], plan.value) if best else (self.plain, _OLD_SITE_LOST if regardless else _NOT_BETTER)

    def agreement(self, candidate: Candidate) -> float:
        return agreement(self.belief, candidate.answers)

    def _gather(self) -> Evidence:
        problem, options, source, target = self.problem, self.options, self.source, self.target
        evidence = from_scan(self.scan, target.images, problem.model, options.trust_names)
        if source:
            evidence = replace(evidence, learnt=evidence.learnt | source.shared, source=Examples(source.classes, None))
        if self.teacher:
            evidence = with_teacher(
                evidence,
                self.teacher,
                target.images,
                problem.texts,
                source.domain.sample(max(_MOST_EXAMPLES, 8 * evidence.classes)).images if source else None,
                names_only=options.method == "auto" and not problem.known and (not source or self.drifted is False),
                for_labels=bool(problem.known),
                pixel_max=target.preprocessing.pixel_max,
                progress=options.progress,
            )
        settled = source is not None and not problem.known and names_are_grounds(evidence)
        if batch_norms(problem.network) and options.method not in ("plain", "adda") and not settled:
            pooled = pool_batch_norm(problem.network, target)
            evidence = with_pooling(evidence, problem.network, pooled, target, options.progress)
            if POOLED in evidence.models:
                description = "the model with the new images' BatchNorm statistics"
                self.candidates.append(
                    Candidate.unsupervised("pooled-bn", description, pooled, evidence.models[POOLED])
                )
        return evidence

    def _without_outliers(self, evidence: Evidence) -> Evidence:
        """If there are any, all is measured again without them: they also move the pooled statistics."""
        problem, source, target = self.problem, self.source, self.target
        blank = blank_frames(self.scan, source.scan if source else None, problem.model.classes)
        labels = labels_of(self.scan, problem.known)
        outliers = outliers_of(target, evidence, labels, blank, self.teacher, self.options.progress)
        if not outliers.any():
            return evidence
        self.junk, kept = target[outliers.nonzero()[:, 0]], ~outliers
        others = np.flatnonzero(~np.isin(problem.target.indices, self.junk.indices))
        self.problem = replace(problem, target=problem.target[others])
        self.target, self.scan = target[kept.nonzero()[:, 0]], self.scan[kept]
        if source:
            self.source = replace(source, shared=source.shared[kept])
            self.drifted = self.source.has_drifted(self.scan, self.scanner)
        readout = self.scanner.readout(self.scan, self.target)
        self.plain = replace(self.plain, readout=readout, answers=self.plain.answers[kept])
        self.candidates = [self.plain]
        return self._gather()

    def _keeps_old_site(self, candidate: Candidate) -> bool:
        return self.source is None or self.source.judge(candidate.network).is_kept()

    def _adda(self) -> Candidate:
        problem, options = self.problem, self.options
        assert problem.source is not None
        assert self.source is not None
        source = problem.source.sample(capacity(problem.source.pixels[0].size))
        result = run_adda(
            problem.network,
            source.sample_inputs(),
            problem.target.sample_inputs(),
            taught=torch.from_numpy(~np.isin(source.indices, self.source.domain.indices[self.source.held_out])),
            seed=options.seed,
            resume=options.adda_resume,
            progress=options.progress,
            **options.adda,
        )
        self.history, description = result.history, f"ADDA at {describe(chosen_checkpoint(result.history))}"
        candidate = Candidate.unsupervised("adda", description, result.model, self.target.read(result.model))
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
        """Add the candidates that learn from pseudo-labels: new heads, then a student that starts from the best."""
        belief, options, source, evidence = self.belief, self.options, self.source, self.belief.evidence
        method = "teacher" if self.teacher else "self-training"
        # Statistics of the target alone would cost the old site.
        starts = [self.plain] if source else list(self.candidates)
        own = ~source.shared if source and not source.shared.all() else torch.ones(len(evidence))
        whole = Lesson(self.target, belief.probabilities, own.float())
        refit = can_refit_head(self.plain.network, self.target.inputs(torch.arange(2)))
        confidence, classes = belief.probabilities.max(1)
        present = torch.cat([classes[confidence >= 0.5], *([source.classes] if source else [])]).unique()
        whole_model = len(present) == evidence.classes  # or else the encoder would forget the other classes
        heads, junk = [], flat_lesson(self.junk, belief) if self.junk else None
        if refit and not (whole_model and needs_votes(belief)):  # that belief is only the student's start
            anchors = (source.features, source.lesson) if source else None
            heads = [head_candidate(method, start, belief, lesson_of(belief, whole), anchors, junk) for start in starts]
            self.candidates += heads
        if not whole_model and (heads or options.method == "auto"):
            return

        start = max(heads or starts, key=self.agreement)
        held_out = hold_out(belief.pseudo_labels, evidence.groups, belief.labelled | evidence.learnt)
        lesson = replace(whole, weights=whole.weights * ~held_out)
        network = starts[heads.index(start)].network if heads else start.network
        if heads and not source:
            network = with_head(network, (start.readout.features, lesson_of(belief, lesson)))
        if evidence.embeddings and refit and not source:
            lesson = replace(lesson, embeddings=principal_directions(evidence.neutral))
        stream = self._stream() if len(self.problem.further) else None
        student = Student(
            network,
            lesson,
            start.readout.features,
            source=source.lesson if source else None,
            junk=junk,
            align=needs_votes(belief) and belief.same_mix,
            streamed=[len(part) for part in stream.parts] if stream else [],
            **options.student,
        )
        teaching = Teaching(student, belief, stream, options.state, options.seed, options.progress)
        self.candidates.append(teaching.run(method, refit))
        self.belief = teaching.belief

    def _stream(self) -> Stream:
        """Its images are compared with the sample's by the teacher if that has seen them, or else by the model."""
        problem, target, evidence = self.problem, self.target, self.belief.evidence
        teacher, side = self.teacher if evidence.embeddings else None, typical_side(target.images)

        def embed(domain: Domain) -> Tensor:
            if teacher is None:
                return narrowed(domain.read(problem.network).features)
            return narrowed(
                teacher.quickest.embed(domain.images, side=side, pixel_max=target.preprocessing.pixel_max)[0]
            )

        vectors = narrowed(evidence.embeddings[0] if teacher else self.scan.features)
        source = self.source.domain.images if self.source else None
        barred = {source.key(row) for row in range(len(source))} if source else set()
        return Stream(problem.images, problem.further, target, vectors, embed, barred, self.options.on_skip)
