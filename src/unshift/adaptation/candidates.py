"""The models among which `adapt` chooses, and the cheapest that learns from pseudo-labels: a refitted head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unshift.adaptation.head import refit_head
from unshift.adaptation.lesson import Lesson
from unshift.evidence.accuracy import UNJUDGED
from unshift.evidence.belief import Belief
from unshift.evidence.domain import Readout
from unshift.evidence.graph import group_means, surest_of_each_class
from unshift.models.network import Network, encode, own_copy

_FOLDS = 5
_HELD_OUT, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.1, 20, 300
_TRUE_LABEL_WEIGHT = 2.0


@dataclass(frozen=True)
class Candidate:
    method: str
    description: str
    network: Network
    readout: Readout  # of the target
    answers: Tensor  # for each target image, from weights that had not learnt its pseudo-label; else `UNJUDGED`
    taught: Tensor | None = None  # whether it learnt each one's pseudo-label
    streamed: Sequence[str] = ()  # the keys of further images that it was shown

    @staticmethod
    def unsupervised(method: str, description: str, network: Network, readout: Readout) -> "Candidate":
        return Candidate(method, description, network, readout, readout.logits.argmax(1))

    def fair_answers(self, belief: Belief) -> Tensor:
        """Each label has reached its neighbours' pseudo-labels, so it judges no learner unless most images have one."""
        is_few = self.taught is not None and 2 * belief.labelled.sum() <= len(self.answers)
        return self.answers.masked_fill(belief.labelled, UNJUDGED) if is_few else self.answers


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
    weights = lesson.weights * torch.where(belief.labelled, _TRUE_LABEL_WEIGHT, 1.0)
    # A belief is as unsure as it is often wrong, and a student that copied that would be unsure of everything.
    probabilities = normalize(belief.probabilities**3, p=1, dim=1)
    return replace(lesson, probabilities=probabilities, weights=weights, unsure=~sure & ~belief.labelled)


def with_head(network: Network, *taught: tuple[Tensor, Lesson], last: bool = False) -> Network:
    """A copy with its head refitted to these lessons, given its features of each. The sites count the same."""
    parts = [
        (features[rows], lesson.probabilities[rows], lesson.learnt[rows] / lesson.learnt.sum())
        for features, lesson in taught
        if (rows := lesson.learnt > 0).any()
    ]
    features, probabilities, weights = map(torch.cat, zip(*parts, strict=True))
    head, network = refit_head(network, features, probabilities, weights, last), own_copy(network)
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
            answers[folds == fold] = head_logits(network, features[folds == fold]).argmax(1)
    network = with_head(start.network, (features, target), *others)
    description = f"{start.description}, with its head refitted"
    return Candidate(
        method, description, network, Readout(features, head_logits(network, features)), answers, target.weights > 0
    )


def head_logits(network: Network, features: Tensor) -> Tensor:
    device = next(network.classifier.parameters()).device
    return network.task.logits(network.classifier(features.to(device))).cpu()


def _places(classes: Tensor) -> Tensor:
    """Random numbers from 0 to 1 that are spread evenly within each class."""
    order = torch.randperm(len(classes))
    order = order[classes[order].argsort(stable=True)]
    counts, ordered = torch.bincount(classes), classes[order]
    ranks = torch.arange(len(order)) - (counts.cumsum(0) - counts)[ordered]
    return ((ranks + torch.rand(len(counts))[ordered]) / counts[ordered])[order.argsort()]
