"""Taking the student through its rounds, with pseudo-labels that it may help to choose."""

from dataclasses import dataclass

import torch

from unshift.adaptation.candidates import Candidate, head_logits, lesson_of, with_head
from unshift.adaptation.lesson import Lesson
from unshift.adaptation.stream import Stream
from unshift.adaptation.student import Student
from unshift.evidence.accuracy import UNJUDGED
from unshift.evidence.belief import Belief, believe
from unshift.evidence.domain import Readout
from unshift.evidence.evidence import PLAIN, SOURCE, STUDENT
from unshift.evidence.graph import narrowed
from unshift.evidence.opinions import completed
from unshift.models.network import own_copy
from unshift.progress import progress_bar
from unshift.training import RunState, seeded

_WARM_UP_ROUNDS = 2
_KEPT_FIRST, _KEPT_LAST = 0.5, 0.9  # the share of each class's pseudo-labels that is learnt, where nothing grounds them


def needs_votes(belief: Belief) -> bool:
    """Whether only the source speaks in it. The student then learns that first, in the target's style, and votes."""
    return belief.used == (SOURCE,)


@dataclass
class Teaching:
    """`run` leaves `belief` as the student ended on it. The student never sees the images that judge it."""

    student: Student
    belief: Belief
    stream: Stream | None
    state: RunState
    seed: int
    progress: bool

    def __post_init__(self) -> None:
        self._first, self._sample, self._votes = self.belief, self.student.target, needs_votes(self.belief)
        plain = self.belief.evidence.models[PLAIN]
        self._voted = Readout(narrowed(plain.features).clone(), plain.logits.clone())

    def run(self, method: str, refit: bool) -> Candidate:
        student, state = self.student, self.state
        parts = student.parts | (self._voted._asdict() if self._votes else {})
        done = (state.restore(parts) or {"rounds": 0})["rounds"]
        with progress_bar("Training", student.steps, show=self.progress) as advance:
            advance(sum(len(each.steps) for each in student.rounds[:done]))
            for number, (steps, part) in enumerate(student.rounds[done:], done + 1):
                with seeded(self.seed, 2, number, device=student.device):
                    lesson: Lesson | None = self._relabel(number - 1)
                    if self.stream and lesson and part is not None:
                        lesson = self.stream.lesson(part, lesson)
                    if lesson:
                        student.target = lesson
                        student.train(steps, advance)
                    if self._votes and number == _WARM_UP_ROUNDS:
                        self._vote()
                if state.due:
                    state.save(parts, {"rounds": number})
        with seeded(self.seed, 2, 0, device=student.device):
            return self._finished(method, self._relabel(len(student.rounds)), refit)

    def _relabel(self, done: int) -> Lesson:
        if not self._votes:
            return lesson_of(self.belief, self._sample)
        if done < _WARM_UP_ROUNDS:
            return lesson_of(self.belief, self._sample, 0.0)
        evidence, rounds = self._first.evidence, self.student.rounds
        if self.belief is self._first:
            logits = self._voted.logits.masked_fill(self.student.unseen.cpu(), -torch.inf)
            own = self._voted._replace(logits=completed(logits, evidence.logits))
            self.belief = believe(evidence.with_models({STUDENT: own}), self._first.labels)
        return lesson_of(self.belief, self._sample, _KEPT_FIRST + (_KEPT_LAST - _KEPT_FIRST) * done / len(rounds))

    def _vote(self) -> None:
        """Only once: after it has learnt the pseudo-labels, the student is no independent opinion."""
        features, logits = self._sample.domain.read(self.student.network)
        for kept, new in zip(self._voted, (narrowed(features), logits), strict=True):
            kept.copy_(new.nan_to_num(0, 0, 0))

    def _finished(self, method: str, lesson: Lesson, refit: bool) -> Candidate:
        """The head is fitted again, to unchanged images of both sites and any junk. Pooling BatchNorm on them harms."""
        network, source, taught = own_copy(self.student.network), self.student.source, lesson.weights > 0
        readout = lesson.domain.read(network, progress=self.progress)
        others = [each for each in (source, self.student.junk) if each]
        if others and refit and readout.features.isfinite().all():
            anchors = ((each.domain.read(network).features, each) for each in others)
            network = with_head(network, (readout.features, lesson), *anchors, last=True)
            readout = readout._replace(logits=head_logits(network, readout.features))
        answers = readout.logits.argmax(1).masked_fill(taught, UNJUDGED)
        description = "the model, trained on both sites" if source else "the model, trained on the new images"
        return Candidate(
            method, description, network, readout, answers, taught, self.stream.keys() if self.stream else ()
        )
