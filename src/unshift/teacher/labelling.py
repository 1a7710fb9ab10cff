"""Labels for unlabelled images from all that is known, and whether they are better than the model's own answers.

The model's answers and each trusted second opinion are multiplied, then propagated over the graph of the images'
embeddings (Zhou et al. 2004). How often neighbours in that graph agree, their coherence, stands in for accuracy.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from unshift.teacher.few_labels import blend, regress
from unshift.teacher.neighbours import Graph, class_shares, group_duplicates, group_means, join
from unshift.teacher.trust import objection, parts_merged_classes

_FLOOR = 0.01  # a shifted model is often sure and wrong
_SURE_MODEL = 0.92  # mean confidence. Such a model may know classes that no teacher can tell apart.
_DECISIVE_LABELS = 2  # a lead of one true label, either way, is chance


class _Bar(NamedTuple):
    """What labels must reach to overrule the model: so many distinct images, a coherence, and a lead over its."""

    images: int
    coherence: float
    lead: float


# By whether the model is sure. Propagation makes any labels coherent, so alone it must reach more.
_OPINION_BAR = {False: _Bar(32, 0.45, 0.05), True: _Bar(32, 0.8, 0.1)}
_PROPAGATION_BAR = {False: _Bar(100, 0.85, 0.08), True: _Bar(100, 0.9, 0.2)}


class Accuracy(NamedTuple):
    """An expected accuracy and its range, as shares from 0 to 1."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class Labelling:
    probabilities: Tensor  # (images, classes)
    groups: Tensor  # near-duplicates share a number
    coherence: float  # of what the labels rest on
    model_coherence: float
    doubt: float  # the share of the labels that may well be wrong
    beats_model: bool
    used: tuple[str, ...]  # the opinions that went into them
    objections: dict[str, str]  # why each other one did not
    checked: tuple[int, int, int] | None = None  # true labels; those that the model, and that the rest, got right

    @property
    def labels(self) -> Tensor:
        return self.probabilities.argmax(1)

    @property
    def distinct_labels(self) -> Tensor:
        """One for each group."""
        return group_means(self.probabilities, self.groups).argmax(1)

    @property
    def targets(self) -> Tensor:
        """Probabilities to train on. Propagation leaves them flatter than they deserve."""
        return normalize(self.probabilities**3, p=1, dim=1)

    @property
    def trust(self) -> str:
        return "high" if self.doubt <= 0.1 else "moderate" if self.doubt <= 0.3 else "low"

    def accuracy(self, answers: Tensor, among: Tensor | slice = slice(None)) -> Accuracy:
        """Of a model that gave these classes to the images `among`, and was not trained on their labels."""
        agreed = (answers == self.labels[among]).float().mean().item()
        count = len(self.groups[among].unique())
        noise = 2 * math.sqrt((agreed * count + 2) * ((1 - agreed) * count + 2) / (count + 4) ** 3)
        # A wrong label is one that the model repeats, or one where the model is right, or neither.
        estimate = agreed + self.doubt * ((1 - agreed) / 2 - agreed / 2)
        low, high = agreed * (1 - 1.5 * self.doubt) - noise, agreed + self.doubt * min(1, 2 - 2 * agreed) + noise
        return Accuracy(estimate, max(0, low), min(1, high))


def label_images(
    embeddings: Sequence[Tensor],
    answers: Sequence[Tensor],
    opinions: Mapping[str, Tensor] | None = None,
    *,
    known: Mapping[int, int] | None = None,
    features: Tensor | None = None,
    looks: Tensor | None = None,
) -> Labelling:
    """Label the images. Every tensor has a row for each.

    Args:
        embeddings: One tensor for each encoder.
        answers: The plain model's logits, then those of any variants of it.
        opinions: Logits from elsewhere, such as the class names, by what a sentence calls them. Minus infinity
            leaves a class to the model.
        known: True classes, by row.
        features: The model's own, which help to extend the true labels.
        looks: The images' `thumbnails`, which help to find near-duplicates.
    """
    vectors = join(embeddings)
    groups = group_duplicates(vectors, looks)
    if groups.max() < 2:
        groups = torch.arange(len(groups))

    # Duplicates would vouch for each other, so each group counts as one image.
    graph = Graph(normalize(group_means(vectors, groups), dim=1))
    variants = [group_means(logits.softmax(1), groups) for logits in answers]
    others = {name: _completed(group_means(logits, groups), variants[0]) for name, logits in (opinions or {}).items()}
    labelling = _without_labels(graph, variants, others, groups, is_sure(answers[0]))
    if known:
        vectors = group_means(vectors if features is None else join([*embeddings, features]), groups)
        labelling = _with_labels(labelling, graph, vectors, variants[0], others, known)
    return labelling


def is_sure(logits: Tensor, confidence: float = _SURE_MODEL) -> bool:
    return logits.softmax(1).amax(1).mean().item() >= confidence


def _completed(opinion: Tensor, model: Tensor) -> Tensor:
    """The classes on which the opinion is silent keep the model's probabilities."""
    if not (silent := opinion[0].isinf()).any():
        return opinion
    rest = opinion.softmax(1) * model[:, ~silent].sum(1, keepdim=True)
    return torch.where(silent, model, rest).clamp_min(1e-12).log()


def _without_labels(
    graph: Graph, variants: Sequence[Tensor], opinions: Mapping[str, Tensor], groups: Tensor, sure: bool
) -> Labelling:
    of_model = graph.coherence(variants[0])
    weights = torch.tensor([1.0, *(_weight(graph.coherence(each), of_model) for each in variants[1:])])
    answers = (torch.stack(list(variants), 2) @ weights / weights.sum() + _FLOOR).log()
    objections = {name: why for name, logits in opinions.items() if (why := objection(logits, answers, graph))}

    if used := tuple(name for name in opinions if name not in objections):
        opinion = sum((opinions[name] for name in used), torch.tensor(0.0))
        coherence, bar = graph.coherence(opinion), _OPINION_BAR[sure]
        probabilities = graph.spread((opinion + _weight(of_model, coherence) * answers).softmax(1), 0.65)
        doubt = (1 - coherence) / 2
        parts = is_sure(opinion, 0.9) and parts_merged_classes(graph, opinion, variants[0])
    else:
        probabilities = _propagated(graph, answers)
        coherence, bar = graph.coherence(probabilities), _PROPAGATION_BAR[sure]
        # A cluster takes the class that most of it was given, which is the less certain the more that changes.
        changed = (probabilities.argmax(1) != variants[0].argmax(1)).float().mean().item()
        doubt, parts = min(0.6, 1.5 * (1 - coherence) + changed / 3), False
    enough = len(answers) >= bar.images
    beats_model = enough and (parts or coherence >= max(bar.coherence, of_model + bar.lead))
    return Labelling(
        probabilities[groups], groups, coherence, of_model, doubt if enough else 0.6, beats_model, used, objections
    )


def _propagated(graph: Graph, answers: Tensor) -> Tensor:
    """A shift biases the model towards some classes. Removing that invents absent ones, which costs coherence."""
    tries = [graph.spread((answers - share * answers.mean(0)).softmax(1), 0.9) for share in (1, 0.5, 0)]
    coherences = [graph.coherence(each) for each in tries]
    return next(each for each, coherence in zip(tries, coherences, strict=True) if coherence >= max(coherences) - 0.015)


def _with_labels(
    before: Labelling,
    graph: Graph,
    vectors: Tensor,
    model: Tensor,
    opinions: Mapping[str, Tensor],
    known: Mapping[int, int],
) -> Labelling:
    classes, groups = model.shape[1], before.groups
    by_group = {int(groups[row]): label for row, label in known.items()}
    rows, labels = torch.tensor(list(by_group)), torch.tensor(list(by_group.values()))
    regressed = regress(vectors, rows, labels, classes)
    blended = blend(regressed, (model + _FLOOR).log(), list(opinions.values()), rows, labels).softmax(1)
    model_right, right = (each[rows].argmax(1) == labels for each in (model, graph.spread(blended, 0.65)))
    blended[rows] = one_hot(labels, classes).float()
    probabilities = graph.spread(blended, 0.65)

    # As many labels for each class say little about the folder, unless each counts as much as its class is common.
    shares = class_shares(torch.cat([model.argmax(1), probabilities.argmax(1)]), classes)
    weights = normalize((shares / torch.bincount(labels, minlength=classes))[labels] + 1e-3, p=1, dim=0)
    gained = right.float() - model_right.float()
    gain, net = (weights @ gained).item(), int(gained.sum())
    beats_model = (
        (net >= _DECISIVE_LABELS and gain > 0.05)
        or (before.beats_model and net > -_DECISIVE_LABELS)
        or (net >= 0 and weights @ model_right.float() < 0.5)
    )

    probabilities = probabilities[groups]
    probabilities[list(known)] = one_hot(torch.tensor(list(known.values())), classes).float()
    return replace(
        before,
        probabilities=probabilities,
        doubt=(int((~right).sum()) + 10 * before.doubt) / (len(labels) + 10),
        beats_model=bool(beats_model),
        checked=(len(labels), int(model_right.sum()), int(right.sum())),
    )


def _weight(coherence: float, of_other: float) -> float:
    return min(1, max(coherence, 0) / max(of_other, 0.01)) ** 2
