"""The candidates that learn from pseudo-labels."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from unshift.adaptation.candidates import Candidate, can_refit_head, head_candidate, hold_out, lesson_of, with_head
from unshift.adaptation.distillation import with_targets
from unshift.adaptation.junk import flat_lesson
from unshift.adaptation.lesson import Lesson
from unshift.adaptation.stream import Stream
from unshift.adaptation.student import Student
from unshift.adaptation.survey import Survey
from unshift.adaptation.teaching import Teaching, needs_votes
from unshift.evidence.belief import Belief
from unshift.evidence.choice import agreement
from unshift.evidence.domain import Domain
from unshift.evidence.graph import narrowed
from unshift.teacher.ensemble import typical_side


def learn(survey: Survey, belief: Belief, made: Sequence[Candidate]) -> tuple[list[Candidate], Belief]:
    """New heads for those already `made`, then a student that starts from the best; and the belief that it ends on."""
    options, source, evidence = survey.options, survey.source, belief.evidence
    method = "teacher" if survey.teacher else "self-training"
    # Statistics of the target alone would cost the old site.
    starts = [survey.plain] if source else list(made)
    own = ~source.shared if source and not source.shared.all() else torch.ones(len(evidence))
    whole = Lesson(survey.target, belief.probabilities, own.float())
    refit = can_refit_head(survey.plain.network, survey.target.inputs(torch.arange(2)))
    confidence, classes = belief.probabilities.max(1)
    present = torch.cat([classes[confidence >= 0.5], *([source.classes] if source else [])]).unique()
    whole_model = len(present) == evidence.classes  # or else the encoder would forget the other classes
    heads, junk = [], flat_lesson(survey.junk, belief) if survey.junk else None
    if refit and not (whole_model and needs_votes(belief)):  # that belief is only the student's start
        anchors = (source.features, source.lesson) if source else None
        heads = [head_candidate(method, start, belief, lesson_of(belief, whole), anchors, junk) for start in starts]
    if not whole_model and (heads or options.method == "auto"):
        return heads, belief

    start = max(heads or starts, key=lambda each: agreement(belief, each.answers))
    held_out = hold_out(belief.pseudo_labels, evidence.groups, belief.labelled | evidence.learnt)
    lesson = replace(whole, weights=whole.weights * ~held_out)
    network = starts[heads.index(start)].network if heads else start.network
    if heads and not source:
        network = with_head(network, (start.readout.features, lesson_of(belief, lesson)))
    old_site = source.lesson if source else None
    if evidence.embeddings and refit and not needs_votes(belief):  # a student that votes gains nothing from it
        lesson, old_site = with_targets(lesson, old_site, evidence)
    stream = _stream(survey) if len(survey.problem.further) else None
    student = Student(
        network,
        lesson,
        start.readout.features,
        source=old_site,
        junk=junk,
        votes=needs_votes(belief),
        streamed=[len(part) for part in stream.parts] if stream else [],
        **options.student,
    )
    teaching = Teaching(student, belief, stream, options.state, options.seed, options.progress)
    trained = teaching.run(method, refit)
    return [*heads, trained], teaching.belief


def _stream(survey: Survey) -> Stream:
    """Its images are compared with the sample's by the teacher if that has seen them, or else by the model."""
    problem, target, evidence = survey.problem, survey.target, survey.evidence
    teacher, side = survey.teacher if evidence.embeddings else None, typical_side(target.images)

    def embed(domain: Domain) -> Tensor:
        if teacher is None:
            return narrowed(domain.read(problem.network).features)
        return narrowed(teacher.quickest.embed(domain.images, side=side, pixel_max=target.preprocessing.pixel_max)[0])

    vectors = narrowed(evidence.embeddings[0] if teacher else survey.scan.features)
    source = survey.source.domain.images if survey.source else None
    barred = {source.key(row) for row in range(len(source))} if source else set()
    return Stream(problem.images, problem.further, target, vectors, embed, barred, survey.options.on_skip)
