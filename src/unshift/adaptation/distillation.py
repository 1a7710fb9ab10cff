"""Training the model on labels that a teacher gave to the target, and on source images if there are any."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from unshift.adaptation.domains import Domain
from unshift.adaptation.head import class_weights
from unshift.adaptation.hints import HintLoss
from unshift.adaptation.network import Network, classify
from unshift.adaptation.schedule import SMALL_ENCODER, is_large, rounds
from unshift.adaptation.student import LABEL_SMOOTHING, StudentStage, batch_norms
from unshift.adaptation.views import PhotoViews, safe_photo_views
from unshift.devices import gains_from_bfloat16
from unshift.modules import placement
from unshift.teacher.neighbours import class_shares

ROUNDS = 8
JUDGED_AFTER = 6  # rounds. From then on, the images that were held out are trained on too.

_BATCH_SIZE = 32
_SOURCE_SHARE = 0.25  # of a batch
_OPERATIONS_AN_IMAGE = 2e10  # in all forward passes: 16 epochs of ResNet-18 at 160x160
_FEWEST_EPOCHS, _MOST_EPOCHS = 4, 40
_SHORTEST_EPOCH = 256  # images
_VIEW_SHARE = 0.8  # of the side
_PROBED_IMAGES = 96
_HINT_WEIGHT = 6.0
# A pretrained layer's rate, as a share of its weights' size, which differs tenfold between training recipes.
_RELATIVE_RATE = 0.0045
_RELATIVE_RATE_WITHOUT_BATCH_NORM = 0.001


@dataclass(frozen=True)
class Lesson:
    """Images, and the probabilities that the student is to give them."""

    domain: Domain
    probabilities: Tensor
    hints: Tensor | None = None  # the teacher's embeddings
    features: Tensor | None = None  # the student's own at the start, where there are hints


class DistillationStage(StudentStage):
    def __init__(
        self,
        network: Network,
        target: Lesson,
        source: Lesson | None,
        held_out: Tensor,
        *,
        epochs: int | None,
        batch_size: int | None,
        learning_rate: float | None,
    ) -> None:
        self.target, self.source, self.held_out = target, source, held_out
        self.device, _ = placement(network)
        self.batch_size = batch_size or _BATCH_SIZE
        self.large = is_large(network.encoder, math.prod(target.domain.preprocessing.size))
        self.views = self._choose_views(network)
        with FlopCounterMode(display=False) as counter:
            network(self._view(target.domain, torch.arange(2), self.views))
        affordable = int(_OPERATIONS_AN_IMAGE / max(counter.get_total_flops() / 2, 1))
        self.epochs = epochs or min(_MOST_EPOCHS, max(_FEWEST_EPOCHS, affordable))
        super().__init__(
            network, max(ROUNDS, self.epochs * max(len(target.domain), _SHORTEST_EPOCH) // self.batch_size)
        )
        self.rounds = rounds(self.steps, ROUNDS)
        self.bfloat16 = self.large and gains_from_bfloat16(
            network.logits, target.domain.inputs(torch.arange(2), self.device)
        )
        groups, self.hint_loss = self._groups(learning_rate, costly=affordable < _FEWEST_EPOCHS), None
        if target.hints is not None and target.features is not None:
            taught = ~torch.isin(torch.arange(len(target.hints)), held_out)
            self.hint_loss = HintLoss(target.features[taught], target.hints[taught]).to(self.device)
            groups.append(([self.hint_loss.weight], _RELATIVE_RATE * _size(self.hint_loss.weight)))
        self.optimise(groups, fused=True)
        self.parts |= {"hints": self.hint_loss} if self.hint_loss else {}

    def loss(self, views: Tensor, labels: Tensor, *hints: Tensor) -> Tensor:
        # Inside another autocast, even one that is off, the cache would keep the first step's weights for good.
        with torch.autocast("cpu", enabled=self.bfloat16, cache_enabled=False):
            features = self.student.encoder(views).float()
        task = self.student.task
        loss = task.loss(task.logits(self.student.classifier(features)), labels, label_smoothing=LABEL_SMOOTHING)
        return loss + _HINT_WEIGHT * self.hint_loss(features, *hints) if self.hint_loss else loss

    def batches(self, count: int, progress: float) -> Iterator[tuple[Tensor, ...]]:
        # A pretrained model does better with its statistics fixed. Dropout stays off: the views are noise enough.
        for layer in batch_norms(self.student):
            layer.train(not self.large)
        weights = class_weights(self.target.probabilities.argmax(1))
        weights[self.held_out] *= 2 * (progress * self.steps > self.rounds[JUDGED_AFTER - 1].stop + 0.5)
        anchors = int(_SOURCE_SHARE * self.batch_size) if self.source else 0
        draws = [(self.target, _draw(weights, count, self.batch_size - anchors))]
        if self.source and anchors:
            draws.append((self.source, _draw(class_weights(self.source.probabilities.argmax(1)), count, anchors)))
        return (self._batch([(lesson, rows[step]) for lesson, rows in draws]) for step in range(count))

    def _batch(self, parts: list[tuple[Lesson, Tensor]]) -> tuple[Tensor, ...]:
        images = torch.cat([self._view(lesson.domain, rows, self.views) for lesson, rows in parts])
        hints = [lesson.hints[rows].to(self.device) for lesson, rows in parts if lesson.hints is not None]
        return images, torch.cat([lesson.probabilities[rows] for lesson, rows in parts]).to(self.device), *hints

    def _view(self, domain: Domain, rows: Tensor, views: PhotoViews) -> Tensor:
        return domain.inputs(rows, self.device, change=views)

    def _choose_views(self, network: Network) -> PhotoViews:
        domain, rows = self.target.domain, self.held_out[torch.randperm(len(self.held_out))[:_PROBED_IMAGES]]
        labels = self.target.probabilities[rows].argmax(1)

        def accuracy(views: PhotoViews) -> float:
            return (classify(network, self._view(domain, rows, views)).cpu() == labels).float().mean().item()

        height, width = domain.preprocessing.size
        views = safe_photo_views(accuracy, (height, width), class_shares(labels, 1).square().sum().item())
        smaller = replace(views, size=(_view_side(height), _view_side(width)))
        try:
            classify(network, self._view(domain, rows[:2], smaller))
        except Exception:  # each model with a fixed input size refuses others in its own way
            return views
        return smaller if views.crop == 1 else views

    def _groups(self, rate: float | None, costly: bool) -> list[tuple[list[Tensor], float]]:
        """A small model is trained whole. A large one keeps its first layers, which a folder cannot improve."""
        encoder, head = self.student.encoder, self.student.classifier
        weights: list[Tensor] = [weight for weight in encoder.parameters() if weight.is_floating_point()]
        if not self.large:
            return [
                ([each.requires_grad_() for each in (*weights, *head.parameters())], rate or SMALL_ENCODER.refine_rate)
            ]
        share = _RELATIVE_RATE if batch_norms(encoder) else _RELATIVE_RATE_WITHOUT_BATCH_NORM
        trained = [*weights[len(weights) * (3 if costly else 1) // 4 :], *head.parameters()]
        return [([each.requires_grad_()], rate or share * max(_size(each), 0.01)) for each in trained]


def _view_side(side: int) -> int:
    return side if side < 96 else 16 * int(_VIEW_SHARE * side / 16 + 0.5)


def _size(weight: Tensor) -> float:
    return weight.square().mean().sqrt().item()


def _draw(weights: Tensor, count: int, size: int) -> Tensor:
    """(count, size) rows in proportion to their weights, by systematic sampling, so that none is left out by chance."""
    order, total = torch.randperm(len(weights)), count * size
    edges = weights[order].double().cumsum(0)
    marks = (torch.arange(total) + torch.rand((), dtype=torch.float64)) / total * edges[-1]
    return order[torch.searchsorted(edges, marks).clamp(max=len(order) - 1)][torch.randperm(total)].view(count, size)
