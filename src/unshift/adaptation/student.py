"""The student: the model, trained on the target's pseudo-labels and, with a source, on both sites at once.

With a source it is close to AdaMatch (Berthelot et al. 2022): BatchNorm sees both sites in every batch.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from unshift.adaptation.budget import FEWEST_EPOCHS, affordable_epochs, plan_rounds
from unshift.adaptation.distillation import FeatureLoss
from unshift.adaptation.lesson import Lesson
from unshift.adaptation.sites import Restyling, relative_size
from unshift.adaptation.views import Views, safe_views
from unshift.evidence.batch_norm import batch_norms
from unshift.evidence.domain import Domain
from unshift.evidence.graph import class_shares
from unshift.models.network import Network, encode
from unshift.modules import placement
from unshift.training.stage import LABEL_SMOOTHING, StudentStage, is_large

_BATCH_SIZE = 32
_JUNK_ONE_IN = 8
_VIEW_SHARE = 0.8  # of the side
_PROBED_IMAGES = 64
_WITH_GROUNDS = 1.5  # times the epochs, as beside a source only half of each batch learns the pseudo-labels
_FEATURE_WEIGHT = 6.0
_MOMENTUM = 0.1  # of BatchNorm. A model's own may be too slow for so short a run.
_SMALL_MODEL_RATE = 2.5e-3
# A pretrained layer's rate, as a share of its weights' size, which differs tenfold between training recipes.
_RELATIVE_RATE = 0.0045
_RELATIVE_RATE_WITHOUT_BATCH_NORM = 0.001


class Student(StudentStage):
    """`target` may be replaced between rounds."""

    def __init__(
        self,
        network: Network,
        target: Lesson,
        features: Tensor,
        *,
        source: Lesson | None,
        junk: Lesson | None,
        votes: bool,
        streamed: Sequence[int],
        epochs: int | None,
        batch_size: int | None,
        learning_rate: float | None,
    ) -> None:
        """`features` are the network's, of the target. `streamed` has the size of each further part of it."""
        self.target, self.source, self.junk = target, source, junk
        self.device, _ = placement(network)
        self.large = is_large(network.encoder, math.prod(target.domain.preprocessing.size))
        self.batch_size, self.bfloat16 = batch_size or _BATCH_SIZE, target.domain.bfloat16
        self.views = self._choose_views(network, source or target)
        if source:
            own, other = (_some_pixels(each.domain, self.device) for each in (source, target))
            self.restyling = Restyling(own, other, grey=0.25 * (self.views.colour == 1))
            self.zoom = relative_size(network, source.domain, target.domain) if self.views.crop else 1.0
            self.unseen = (source.probabilities.sum(0) == 0).to(self.device)
        with FlopCounterMode(display=False) as counter:
            network(target.domain.inputs(torch.arange(2), self.device, self.views))
        affordable = affordable_epochs(counter.get_total_flops() / 2, self.device, with_source=source is not None)
        self.of_target = self.batch_size // 2 if source else self.batch_size
        worthwhile = affordable * (_WITH_GROUNDS if source and not votes else 1)
        self.rounds = plan_rounds(len(target.domain), streamed, self.of_target, epochs, worthwhile)
        super().__init__(network, self.rounds[-1].steps.stop)

        rates, taught = (
            self._rates(learning_rate, costly=affordable < (1 if source else FEWEST_EPOCHS)),
            target.weights > 0,
        )
        self.feature_loss = None
        if target.embeddings is not None:
            self.feature_loss = FeatureLoss(features[taught], target.embeddings[taught]).to(self.device)
            rates.append((self.feature_loss.weight, _RELATIVE_RATE * _size(self.feature_loss.weight)))
        self.optimise(_grouped(rates), fused=True)
        if self.feature_loss:
            self.parts["feature_loss"] = self.feature_loss

    def loss(self, views: Tensor, labels: Tensor, *more: Tensor) -> Tensor:
        """A row of `labels` is zero where none is learnt."""
        features, logits = (self.student.read_in_bfloat16 if self.bfloat16 else self.student.read)(views)
        task, (embeddings,), target, known = self.student.task, more, self.target, labels.any(1)
        if self.source and not target.learnt.any():  # it alone must not teach that its missing classes never occur
            logits = torch.where(self.unseen, logits.detach() - 20, logits)
        loss = task.loss(logits[known], labels[known], label_smoothing=LABEL_SMOOTHING)
        if self.feature_loss:
            loss = loss + _FEATURE_WEIGHT * self.feature_loss(features, embeddings)
        return loss

    def batches(self, count: int, progress: float) -> Iterator[tuple[Tensor, ...]]:
        # On one site, a pretrained model does better with its statistics fixed. Dropout stays off: the views are noise.
        for layer in batch_norms(self.student):
            layer.train(self.source is not None or not self.large)
            layer.momentum = _MOMENTUM
        target, source, views, is_last = self.target, self.source, self.views, progress == 1
        if source and is_last:  # close to what the model will be served: whole images at full size
            views = Views(target.domain.preprocessing.size, 0.2 * views.crop, views.flip, 0.3 * views.colour)
        size, width = self.of_target, self.feature_loss.weight.shape[1] if self.feature_loss else 0
        parts: list[tuple[Lesson, int, Callable[[Tensor], Tensor]]] = [(target, size, views)]
        if source:
            restyled = 0 if is_last else (self.batch_size - size + 1) // 2
            zoomed = replace(views, zoom=self.zoom)
            parts.append((source, restyled, lambda images: zoomed(self.restyling(images))))
            parts.append((source, self.batch_size - size - restyled, views))
        if self.junk:
            parts.append((self.junk, max(1, self.batch_size // _JUNK_ONE_IN), views))
        drawn = [(lesson, lesson.draw(count, each), view) for lesson, each, view in parts if each]
        for step in range(count):
            images = torch.cat([lesson.domain.inputs(rows[step], self.device, view) for lesson, rows, view in drawn])
            wanted = torch.cat([lesson.wanted(rows[step]) for lesson, rows, _ in drawn])
            embeddings = torch.cat([lesson.embedded(rows[step], width) for lesson, rows, _ in drawn])
            yield images, wanted.to(self.device), embeddings.to(self.device)

    def _choose_views(self, network: Network, lesson: Lesson) -> Views:
        domain, rows = lesson.domain, torch.randperm(len(lesson.domain))[:_PROBED_IMAGES]
        labels, inputs = lesson.probabilities[rows].argmax(1), partial(domain.inputs, device=self.device)

        def accuracy(views: Views) -> float:
            logits = encode(network, inputs(rows, change=views), self.bfloat16)[1]
            return (logits.argmax(1).cpu() == labels).float().mean().item()

        height, width = domain.preprocessing.size
        views = safe_views(accuracy, (height, width), class_shares(labels, 1).square().sum().item())
        smaller = replace(views, size=(_view_side(height), _view_side(width)))
        try:
            encode(network, inputs(rows[:2], change=smaller))
        except Exception:  # each model with a fixed input size refuses others in its own way
            return views
        return replace(smaller, crop=0.7 if self.source else 1.0) if views.crop == 1 else views

    def _rates(self, rate: float | None, costly: bool) -> list[tuple[Tensor, float]]:
        """A large model keeps its first layers, unless a source shows how they must change."""
        weights: list[Tensor] = [weight for weight in self.student.parameters() if weight.is_floating_point()]
        if not self.large:
            return [(each.requires_grad_(), rate or _SMALL_MODEL_RATE) for each in weights]
        share = _RELATIVE_RATE if batch_norms(self.student) else _RELATIVE_RATE_WITHOUT_BATCH_NORM
        share *= 1.4 if self.source else 1
        trained = weights[len(weights) * (3 if costly else 0 if self.source else 1) // 4 :]
        return [(each.requires_grad_(), rate or share * max(_size(each), 0.01)) for each in trained]


def _grouped(rates: Sequence[tuple[Tensor, float]]) -> list[tuple[list[Tensor], float]]:
    """Rates within half an octave share their mean, as a fused optimiser launches its kernels for each group."""
    groups = defaultdict[int, list[tuple[Tensor, float]]](list)
    for weight, rate in rates:
        groups[round(2 * math.log2(max(rate, 1e-30)))].append((weight, rate))
    return [([weight for weight, _ in each], statistics.fmean(rate for _, rate in each)) for each in groups.values()]


def _some_pixels(domain: Domain, device: torch.device) -> Tensor:
    return domain.preprocessing.denormalise(domain.inputs(torch.randperm(len(domain))[: 2 * _PROBED_IMAGES], device))


def _view_side(side: int) -> int:
    return side if side < 96 else 16 * int(_VIEW_SHARE * side / 16 + 0.5)


def _size(weight: Tensor) -> float:
    return weight.square().mean().sqrt().item()
