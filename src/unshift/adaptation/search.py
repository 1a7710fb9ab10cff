"""Making the candidates that are worth their cost, and choosing among them without the target's labels."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from unshift.adaptation.batch_norm import pool_batch_norm
from unshift.adaptation.candidates import (
    Candidate,
    assign_folds,
    best_by_labels,
    head_candidate,
    held_out_rows,
    read,
    student_candidate,
    unsupervised,
    with_head,
)
from unshift.adaptation.diagnosis import describe
from unshift.adaptation.distillation import DistillationStage, Lesson
from unshift.adaptation.head import absent_classes
from unshift.adaptation.hints import principal_directions
from unshift.adaptation.network import Network
from unshift.adaptation.problem import MOST_TAUGHT, Problem
from unshift.adaptation.run import run_adda
from unshift.adaptation.schedule import is_large
from unshift.adaptation.selection import Checkpoint, chosen_checkpoint
from unshift.adaptation.student import batch_norms
from unshift.files import PathLike
from unshift.teacher import Labelling, Teacher, label_images
from unshift.teacher.labelling import is_sure
from unshift.teacher.neighbours import Graph, class_shares, directions, join
from unshift.teacher.trust import parts_merged_classes
from unshift.training import RunState

METHODS = ("auto", "plain", "pooled-bn", "adda", "self-training", "teacher")

_MOST_ANCHORS = 500
_LEAST_COHERENCE = 0.5  # for a candidate to be believed without labels
_ADDA_LEAD, _POOLED_LEAD = 0.01, 0.15
_ONE_CLASS = 0.9


@dataclass(frozen=True)
class Options:
    method: str
    seed: int
    adda: dict[str, Any]  # for `run_adda`
    student: dict[str, Any]  # for `DistillationStage`
    adda_resume: PathLike | None
    state: RunState
    progress: bool


@dataclass
class Search:
    """`run` fills `candidates`, and returns the chosen one with the reason."""

    problem: Problem
    teacher: Teacher | None
    options: Options
    candidates: list[Candidate] = field(default_factory=list)
    labelling: Labelling | None = None
    hints: Tensor | None = None  # the teacher's embeddings of the target
    history: list[Checkpoint] = field(default_factory=list)  # ADDA's, if it ran

    def __post_init__(self) -> None:
        self.target = self.problem.target.spread(MOST_TAUGHT, list(self.problem.known))
        self.plain = self._add("plain", "the plain model", self.problem.network)

    def run(self) -> tuple[Candidate, str]:
        problem, method = self.problem, self.options.method
        if by_name := {"plain": lambda: self.plain, "pooled-bn": self._pooled, "adda": self._adda}.get(method):
            return by_name(), "This method was fixed in advance, so it was not compared with the others."

        auto, unaided = method == "auto", not (self.teacher or problem.known)
        adda = self._adda() if auto and problem.source and self._adda_may_help() else None
        if adda and unaided:
            return self._by_coherence(adda, _ADDA_LEAD) or (self.plain, "ADDA's answers were not more coherent.")
        if auto and unaided and not self.target.is_small:
            return self.plain, "Without a teacher or labels, nothing could show that a change helps."

        pooled = self._pooled() if batch_norms(problem.network) else None
        anchors = self._anchors()
        labelling = self.labelling = self._label(anchors)
        if auto and not labelling.beats_model:
            return (
                self._by_coherence(adda, _ADDA_LEAD)
                or self._by_coherence(pooled if self.target.is_small and not problem.known else None, _POOLED_LEAD)
                or (self.plain, "No labels could be found that are known to be better than the model's own answers.")
            )

        self._learn(labelling, anchors)
        best = best_by_labels([each for each in self.candidates if method in ("auto", each.method)], labelling)
        if best is self.plain:
            return best, "No candidate agreed with the labels clearly more often than the plain model does."
        among = best.answers >= 0
        return best, (
            f"On {int(among.sum()):,} images whose labels it had not learnt, it agreed with "
            f"{best.agreement(labelling):.0%} of those labels, "
            f"and the plain model with {self.plain.agreement(labelling, among):.0%}."
        )

    def _add(self, method: str, description: str, network: Network) -> Candidate:
        candidate = unsupervised(method, description, network, self.target, self.options.progress)
        self.candidates.append(candidate)
        return candidate

    def _pooled(self) -> Candidate:
        pooled = pool_batch_norm(self.problem.network, self.target)
        return self._add("pooled-bn", "the model with the target's BatchNorm statistics", pooled)

    def _adda(self) -> Candidate:
        problem, options = self.problem, self.options
        assert problem.source is not None
        domains = problem.source.sample_inputs(), problem.target.sample_inputs()
        result = run_adda(
            problem.network,
            *domains,
            seed=options.seed,
            resume=options.adda_resume,
            progress=options.progress,
            **options.adda,
        )
        self.history = result.history
        return self._add("adda", f"ADDA at {describe(chosen_checkpoint(result.history))}", result.model)

    def _adda_may_help(self) -> bool:
        """It does on digits, and on a pretrained model whose features still sort the target. Else it can harm."""
        if self.target.is_small:
            return True
        assert self.plain.reading is not None
        features, logits = self.plain.reading
        return (
            self.teacher is None
            and is_large(self.problem.network.encoder, self.target.pixels[0, ..., 0].size)
            and not is_sure(logits)
            and Graph(directions(features)).coherence(logits) >= _LEAST_COHERENCE
        )

    def _by_coherence(self, rival: Candidate | None, lead: float) -> tuple[Candidate, str] | None:
        """The rival, if it wins in a graph that it could not rearrange."""
        if rival is None or rival.reading is None or self.plain.reading is None:
            return None
        own, graph = self.plain.reading.logits, Graph(directions(self._own_embeddings()))
        before, after = graph.coherence(own), graph.coherence(rival.reading.logits)
        figures = f"(kappa {after:.2f} against {before:.2f})"
        # In a folder of one class, any way to split it is more coherent.
        one_class = is_sure(own) and class_shares(self.plain.answers, own.shape[1]).max() > _ONE_CLASS
        if after >= max(_LEAST_COHERENCE, before + lead) and not one_class:
            return rival, f"It gives similar images the same class more often {figures}."
        if parts_merged_classes(graph, rival.reading.logits, own):
            return rival, f"It tells apart clear groups of images that the plain model merges {figures}."
        return None

    def _own_embeddings(self) -> Tensor:
        assert self.plain.reading is not None
        return self.target.looks if self.target.is_small else self.plain.reading.features

    def _label(self, anchors: Lesson | None) -> Labelling:
        readings = [each.reading for each in self.candidates if each.reading]
        if self.teacher:
            embeddings, opinions, objections = self.teacher.consult(
                self.target.images,
                texts=self.problem.texts,
                source=(anchors.domain.images, anchors.probabilities) if anchors else None,
                pixel_max=self.target.preprocessing.pixel_max,
                progress=self.options.progress,
            )
            self.hints = principal_directions(join(embeddings))
        else:
            embeddings, opinions, objections = [self._own_embeddings()], {}, {}
        rows = {index: row for row, index in enumerate(self.target.indices.tolist())}
        labelling = label_images(
            embeddings,
            [each.logits for each in readings if each.logits.isfinite().all()],
            opinions,
            known={rows[index]: label for index, label in self.problem.known.items()},
            features=readings[0].features,
            looks=self.target.looks,
        )
        return replace(labelling, objections=objections | labelling.objections)

    def _anchors(self) -> Lesson | None:
        """Source images with their labels, or else with the model's own answers."""
        if self.problem.source is None:
            return None
        assert self.plain.reading is not None
        network, classes = self.problem.network, self.plain.reading.logits.shape[1]
        source = self.problem.source.spread(max(_MOST_ANCHORS, 8 * classes))
        given = source.images.labels
        labels = network.task.decide(read(network, source).logits) if given is None else torch.from_numpy(given)
        return Lesson(source, one_hot(labels, classes).float())

    def _learn(self, labelling: Labelling, anchors: Lesson | None) -> None:
        """Add the candidates that learn from the labels: new heads, then a student that starts from the best."""
        method, options = "teacher" if self.teacher else "self-training", self.options
        folds = assign_folds(labelling)
        starts = [each for each in self.candidates if each.reading and each.reading.features.isfinite().all()]
        has_head = isinstance(self.problem.network.classifier, nn.Linear)
        heads = [head_candidate(method, start, labelling, folds) for start in starts if has_head]
        self.candidates += heads

        taught = torch.cat([labelling.distinct_labels, *([anchors.probabilities.argmax(1)] if anchors else [])])
        if len(absent_classes(taught, labelling.probabilities.shape[1])) and (heads or options.method == "auto"):
            return  # the encoder would forget them

        start, _ = max(zip(starts, heads or starts, strict=True), key=lambda pair: pair[1].agreement(labelling))
        held_out = held_out_rows(folds, labelling.groups)
        network = (
            with_head(start, labelling, ~torch.isin(torch.arange(len(folds)), held_out)) if heads else start.network
        )
        assert start.reading is not None
        lesson = Lesson(self.target, labelling.targets, self.hints if heads else None, start.reading.features)
        stage = DistillationStage(network, lesson, anchors, held_out, **options.student)
        self.candidates.append(student_candidate(method, stage, options.state, options.seed, options.progress))
