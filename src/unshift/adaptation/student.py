"""The student: the model, trained on the target's pseudo-labels and, with a source, on both sites at once.

With a source it is close to AdaMatch (Berthelot et al. 2022): BatchNorm sees both sites in every batch.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from unshift.adaptation.adda.schedule import SMALL_ENCODER, is_large, rounds
from unshift.adaptation.distillation import FeatureLoss
from unshift.adaptation.head import class_weights
from unshift.adaptation.sites import Restyling, relative_size
from unshift.adaptation.stage import LABEL_SMOOTHING, StudentStage
from unshift.adaptation.views import Views, safe_views
from unshift.devices import gains_from_bfloat16
from unshift.evidence.batch_norm import batch_norms
from unshift.evidence.domain import Domain
from unshift.evidence.graph import class_shares
from unshift.models.network import Network, classify
from unshift.modules import placement

ROUNDS = 8

_BATCH_SIZE = 32
_OPERATIONS_AN_IMAGE = 2e10  # in all forward passes: 16 epochs of ResNet-18 at 160x160
_FEWEST_EPOCHS, _MOST_EPOCHS = 4, 40
_SHORTEST_EPOCH = 256  # images
_VIEW_SHARE = 0.8  # of the side
_PROBED_IMAGES = 64
_FEATURE_WEIGHT = 6.0
# A pretrained layer's rate, as a share of its weights' size, which differs tenfold between training recipes.
_RELATIVE_RATE = 0.0045
_RELATIVE_RATE_WITHOUT_BATCH_NORM = 0.001


@dataclass(frozen=True)
class Lesson:
    """Images, the probabilities that the student is to give them, and how often each is drawn: never, if held out."""

    domain: Domain
    probabilities: Tensor
    weights: Tensor


class Student(StudentStage):
    """`target` may be replaced between rounds. While all its weights are 0, only the source is learnt."""

    def __init__(
        self,
        network: Network,
        target: Lesson,
        source: Lesson | None,
        distilled: tuple[Tensor, Tensor] | None,
        *,
        epochs: int | None,
        batch_size: int | None,
        learning_rate: float | None,
    ) -> None:
        """`distilled` has the network's features of the target, and the embeddings that they should predict."""
        self.target, self.source = target, source
        self.device, _ = placement(network)
        self.batch_size = batch_size or _BATCH_SIZE
        self.large = is_large(network.encoder, math.prod(target.domain.preprocessing.size))
        self.views = self._choose_views(network, source or target)
        with FlopCounterMode(display=False) as counter:
            network(target.domain.inputs(torch.arange(2), self.device, self.views))
        affordable = _OPERATIONS_AN_IMAGE / max(counter.get_total_flops() / 2, 1)
        images = max(len(target.domain), _SHORTEST_EPOCH)
        if source:
            own, other = (_some_pixels(each.domain, self.device) for each in (source, target))
            self.restyling = Restyling(own, other, grey=0.25 * (self.views.colour == 1))
            self.zoom = relative_size(network, source.domain, target.domain) if self.views.crop else 1.0
            self.unseen = (source.probabilities.sum(0) == 0).to(self.device)
            # Half of each batch is of the source, and that anchors the student, so it needs fewer passes.
            affordable, images = affordable / 4, 2 * max(images, min(len(source.domain), 2 * _SHORTEST_EPOCH))
        epochs = epochs or min(_MOST_EPOCHS, max(_FEWEST_EPOCHS, int(affordable)))
        super().__init__(network, max(ROUNDS, epochs * images // self.batch_size))
        self.rounds = rounds(self.steps, ROUNDS)
        self.bfloat16 = self.large and gains_from_bfloat16(
            network.logits, target.domain.inputs(torch.arange(2), self.device)
        )
        groups = self._groups(learning_rate, costly=affordable < _FEWEST_EPOCHS / (4 if source else 1))
        self.feature_loss, self.embeddings = None, None
        if distilled is not None:
            (features, self.embeddings), taught = distilled, target.weights > 0
            self.feature_loss = FeatureLoss(features[taught], self.embeddings[taught]).to(self.device)
            groups.append(([self.feature_loss.weight], _RELATIVE_RATE * _size(self.feature_loss.weight)))
        self.optimise(groups, fused=True)
        self.parts |= {"feature_loss": self.feature_loss} if self.feature_loss else {}

    def loss(self, views: Tensor, labels: Tensor, *more: Tensor) -> Tensor:
        # Inside another autocast, even one that is off, the cache would keep the first step's weights for good.
        with torch.autocast("cpu", enabled=self.bfloat16, cache_enabled=False):
            features = self.student.encoder(views).float()
        task, (rows,) = self.student.task, more
        logits = task.logits(self.student.classifier(features))
        if self.source and not len(rows):  # the source alone must not teach that its missing classes never occur
            logits = torch.where(self.unseen, logits.detach() - 20, logits)
        loss = task.loss(logits, labels, label_smoothing=LABEL_SMOOTHING)
        if self.feature_loss is None or self.embeddings is None or not len(rows):
            return loss
        return loss + _FEATURE_WEIGHT * self.feature_loss(features, self.embeddings[rows].to(self.device))

    def batches(self, count: int, progress: float) -> Iterator[tuple[Tensor, ...]]:
        # On one site, a pretrained model does better with its statistics fixed. Dropout stays off: the views are noise.
        for layer in batch_norms(self.student):
            layer.train(self.source is not None or not self.large)
        target, source, views = self.target, self.source, self.views
        if source is None:
            for rows in _draw(target, count, self.batch_size):
                yield target.domain.inputs(rows, self.device, views), target.probabilities[rows].to(self.device), rows
            return

        # The last round is close to what the model will be served: whole images at full size.
        last = progress == 1
        views = (
            Views(target.domain.preprocessing.size, 0.2 * views.crop, views.flip, 0.3 * views.colour) if last else views
        )
        size = self.batch_size // 2 * bool(target.weights.any())
        restyled = 0 if last else (self.batch_size - size + 1) // 2

        def of_source(images: Tensor) -> Tensor:
            changed = [replace(views, zoom=self.zoom)(self.restyling(images[:restyled]))] if restyled else []
            return torch.cat([*changed, *([views(images[restyled:])] if restyled < len(images) else [])])

        for rows, anchors in zip(_draw(target, count, size), _draw(source, count, self.batch_size - size), strict=True):
            own = [target.domain.inputs(rows, self.device, views)] if size else []
            images = torch.cat([*own, source.domain.inputs(anchors, self.device, of_source)])
            yield images, torch.cat([target.probabilities[rows], source.probabilities[anchors]]).to(self.device), rows

    def _choose_views(self, network: Network, lesson: Lesson) -> Views:
        domain, rows = lesson.domain, torch.randperm(len(lesson.domain))[:_PROBED_IMAGES]
        labels, inputs = lesson.probabilities[rows].argmax(1), partial(domain.inputs, device=self.device)

        def accuracy(views: Views) -> float:
            return (classify(network, inputs(rows, change=views)).cpu() == labels).float().mean().item()

        height, width = domain.preprocessing.size
        views = safe_views(accuracy, (height, width), class_shares(labels, 1).square().sum().item())
        smaller = replace(views, size=(_view_side(height), _view_side(width)))
        try:
            classify(network, inputs(rows[:2], change=smaller))
        except Exception:  # each model with a fixed input size refuses others in its own way
            return views
        return replace(smaller, crop=0.7 if self.source else 1.0) if views.crop == 1 else views

    def _groups(self, rate: float | None, costly: bool) -> list[tuple[list[Tensor], float]]:
        """A large model keeps its first layers, unless a source shows how they must change."""
        weights: list[Tensor] = [weight for weight in self.student.parameters() if weight.is_floating_point()]
        if not self.large:
            return [([each.requires_grad_() for each in weights], rate or SMALL_ENCODER.refine_rate)]
        share = _RELATIVE_RATE if batch_norms(self.student) else _RELATIVE_RATE_WITHOUT_BATCH_NORM
        share *= 1.4 if self.source else 1
        trained = weights[len(weights) * (3 if costly else 0 if self.source else 1) // 4 :]
        return [([each.requires_grad_()], rate or share * max(_size(each), 0.01)) for each in trained]


def _some_pixels(domain: Domain, device: torch.device) -> Tensor:
    return domain.preprocessing.denormalise(domain.inputs(torch.randperm(len(domain))[: 2 * _PROBED_IMAGES], device))


def _view_side(side: int) -> int:
    return side if side < 96 else 16 * int(_VIEW_SHARE * side / 16 + 0.5)


def _size(weight: Tensor) -> float:
    return weight.square().mean().sqrt().item()


def _draw(lesson: Lesson, count: int, size: int) -> Tensor:
    """(count, size) rows in proportion to their weights, by systematic sampling, so that none is left out by chance."""
    taught = lesson.weights.nonzero().flatten()
    if not size:
        return taught.new_zeros(count, 0)
    order, total = taught[torch.randperm(len(taught))], count * size
    edges = (lesson.weights[order] * class_weights(lesson.probabilities[order].argmax(1))).double().cumsum(0)
    marks = (torch.arange(total) + torch.rand((), dtype=torch.float64)) / total * edges[-1]
    return order[torch.searchsorted(edges, marks).clamp(max=len(order) - 1)][torch.randperm(total)].view(count, size)
