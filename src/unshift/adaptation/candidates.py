"""The models among which `adapt` chooses, and how those that learn from pseudo-labels are made and judged."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unshift.adaptation.adda.pseudo_labels import surest_of_each_class
from unshift.adaptation.head import refit_head
from unshift.adaptation.junk import ExposedStudent
from unshift.adaptation.student import Lesson, Student
from unshift.evidence.accuracy import UNJUDGED
from unshift.evidence.batch_norm import batch_norms, pool_batch_norm
from unshift.evidence.belief import Belief, believe
from unshift.evidence.domain import Readout
from unshift.evidence.evidence import PLAIN, SOURCE, STUDENT
from unshift.evidence.graph import group_means, narrowed
from unshift.evidence.opinions import completed
from unshift.models.network import Network, encode, own_copy
from unshift.progress import progress_bar
from unshift.training import RunState, seeded

_FOLDS = 5
_HELD_OUT, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.1, 20, 300
_WARM_UP_ROUNDS = 2
_KEPT_FIRST, _KEPT_LAST = 0.5, 0.9  # the share of each class's pseudo-labels that is learnt, where nothing grounds them
_TRUE_LABEL_WEIGHT = 2.0


@dataclass(frozen=True)
class Candidate:
    method: str
    description: str
    network: Network
    readout: Readout  # of the target
    answers: Tensor  # for each target image, from weights that had not learnt its pseudo-label; else `UNJUDGED`
    taught: Tensor | None = None  # whether it learnt each one's pseudo-label

    @staticmethod
    def unsupervised(method: str, description: str, network: Network, readout: Readout) -> "Candidate":
        return Candidate(method, description, network, readout, readout.logits.argmax(1))


def hold_out(classes: Tensor, groups: Tensor, spared: Tensor) -> Tensor:
    """Whether each image is held out: whole groups, of every class but the rare ones, and `spared` images last."""
    of_groups = classes.new_zeros(int(groups.max()) + 1).scatter_(0, groups, classes)
    places = (
        _places(of_groups) + (group_means(spared.float(), groups) > 0) + 2 * (torch.bincount(of_groups) < 3)[of_groups]
    )
    wanted = min(_MOST_HELD_OUT, max(_HELD_OUT * len(groups), min(_FEWEST_HELD_OUT, len(groups) / 4)))
    order = places.argsort()[:-1]  # one group is always left to learn from
    sizes = torch.bincount(groups)[order]
    return torch.isin(groups, order[: max(1, int((sizes.cumsum(0) - sizes / 2 <= wanted).sum()))])


def lesson_of(belief: Belief, lesson: Lesson, share: float = 1.0) -> Lesson:
    """The same images with the belief's pseudo-labels: that `share` of each class, the surest first."""
    confidence, classes = belief.probabilities.max(1)
    sure = torch.isin(torch.arange(len(classes)), surest_of_each_class(confidence, classes, share))
    weights = lesson.weights * torch.where(belief.labelled, _TRUE_LABEL_WEIGHT, sure.float())
    # A belief is as unsure as it is often wrong, and a student that copied that would be unsure of everything.
    return Lesson(lesson.domain, normalize(belief.probabilities**3, p=1, dim=1), weights)


def with_head(network: Network, *taught: tuple[Tensor, Lesson]) -> Network:
    """A copy with its head refitted to these lessons, given its features of each. The sites count the same."""
    parts = [
        (features[rows], lesson.probabilities[rows], lesson.weights[rows] / lesson.weights.sum())
        for features, lesson in taught
        if (rows := lesson.weights > 0).any()
    ]
    head, network = refit_head(network, *map(torch.cat, zip(*parts, strict=True))), own_copy(network)
    network.classifier.load_state_dict(head.state_dict())
    return network


def can_refit_head(network: Network, inputs: Tensor) -> bool:
    """Not without a head, nor if the encoder uses the head's weights too, as its features would then move."""
    probe = own_copy(network)
    for weight in (weights := list(probe.classifier.parameters())):
        weight.add_(1)
    return bool(weights) and encode(probe, inputs)[0].allclose(encode(network, inputs)[0], atol=1e-4)


def head_candidate(
    method: str,
    start: Candidate,
    belief: Belief,
    target: Lesson,
    source: tuple[Tensor, Lesson] | None,
    junk: Lesson | None = None,
) -> Candidate:
    """Only the head learns, which is cheap enough to judge on every image, by cross-validation."""
    features, groups, others = start.readout.features, belief.evidence.groups, [source] if source else []
    others += [(junk.domain.read(start.network).features, junk)] if junk else []
    of_groups = group_means(belief.probabilities, groups).argmax(1)
    folds, answers = (_places(of_groups).argsort().argsort() % _FOLDS)[groups], start.answers.clone()
    for fold in folds.unique():
        if (weights := target.weights * (folds != fold)).any():
            network = with_head(start.network, (features, replace(target, weights=weights)), *others)
            answers[folds == fold] = _logits(network, features[folds == fold]).argmax(1)
    network = with_head(start.network, (features, target), *others)
    description = f"{start.description}, with its head refitted"
    return Candidate(
        method, description, network, Readout(features, _logits(network, features)), answers, target.weights > 0
    )


def student_candidate(
    method: str, student: Student, belief: Belief, refit: bool, state: RunState, seed: int, progress: bool
) -> tuple[Candidate, Belief]:
    """Train the student, and return it with the belief that it ended on. It never sees the images that judge it.

    Where nothing grounds the belief, the student first learns the source in the target's style, and then votes in it.
    """
    lesson, source, evidence = student.target, student.source, belief.evidence
    votes = belief.used == (SOURCE,)
    latest = Readout(narrowed(evidence.models[PLAIN].features).clone(), evidence.logits.clone())
    parts = student.parts | (latest._asdict() if votes else {})
    done = (state.restore(parts) or {"rounds": 0})["rounds"]

    def relabel(number: int) -> Belief:
        share = _KEPT_FIRST + (_KEPT_LAST - _KEPT_FIRST) * number / len(student.rounds) if votes else 1.0
        current = belief
        if votes and number >= _WARM_UP_ROUNDS:
            own = latest._replace(
                logits=completed(latest.logits.masked_fill(student.unseen.cpu(), -torch.inf), evidence.logits)
            )
            current = believe(replace(evidence, models={**evidence.models, STUDENT: own}), belief.labels)
        student.target = lesson_of(current, lesson, share * (not votes or number >= _WARM_UP_ROUNDS))
        return current

    with progress_bar("Training", student.steps, show=progress) as advance:
        advance(sum(map(len, student.rounds[:done])))
        for number, steps in enumerate(student.rounds[done:], done + 1):
            with seeded(seed, 2, number, device=student.device):
                relabel(number - 1)
                student.train(steps, advance)
                if votes and _WARM_UP_ROUNDS <= number < len(student.rounds):
                    voter = student.network
                    if number == _WARM_UP_ROUNDS and belief.same_mix:  # its BatchNorm has not met the target yet
                        voter = pool_batch_norm(voter, lesson.domain)
                    for kept, new in zip(latest, lesson.domain.read(voter), strict=True):
                        kept.copy_((new if kept is latest.logits else narrowed(new)).nan_to_num(0, 0, 0))
            if state.due or number == len(student.rounds):
                state.save(parts, {"rounds": number})

    with seeded(seed, 2, 0, device=student.device):
        belief, network = relabel(len(student.rounds)), own_copy(student.network)
        if source and batch_norms(network):
            taught = (each.domain[each.weights.nonzero().flatten()] for each in (lesson, source))
            network = pool_batch_norm(network, *taught)
        readout = lesson.domain.read(network, progress=progress)
        if source and refit and readout.features.isfinite().all():
            others = [source, student.junk] if isinstance(student, ExposedStudent) else [source]
            anchors = ((each.domain.read(network).features, each) for each in others)
            network = with_head(network, (readout.features, student.target), *anchors)
            readout = readout._replace(logits=_logits(network, readout.features))
    answers = readout.logits.argmax(1).masked_fill(lesson.weights > 0, UNJUDGED)
    description = "the model, trained on both sites" if source else "the model, trained on the new images"
    return Candidate(method, description, network, readout, answers, lesson.weights > 0), belief


def _logits(network: Network, features: Tensor) -> Tensor:
    device = next(network.classifier.parameters()).device
    return network.task.logits(network.classifier(features.to(device))).cpu()


def _places(classes: Tensor) -> Tensor:
    """Random numbers from 0 to 1 that are spread evenly within each class."""
    order = torch.randperm(len(classes))
    order = order[classes[order].argsort(stable=True)]
    counts, ordered = torch.bincount(classes), classes[order]
    ranks = torch.arange(len(order)) - (counts.cumsum(0) - counts)[ordered]
    return ((ranks + torch.rand(len(counts))[ordered]) / counts[ordered])[order.argsort()]
