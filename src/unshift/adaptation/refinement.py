"""Self-training on the target, anchored on the source.

In each round an average of the recent encoders labels a fresh sample of the target, and the encoder learns to give
those labels to strongly changed views. Every batch also holds source images, some in the target's style, with the
source model's answers as their labels. They keep each class meaning what it meant.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim.swa_utils import get_ema_multi_avg_fn

from unshift.adaptation.neighbours import class_shares, directions, nearest
from unshift.adaptation.network import Network, classify, encode
from unshift.adaptation.pseudo_labels import class_floors, pseudo_labels, surest_of_each_class
from unshift.adaptation.schedule import Schedule, rounds
from unshift.adaptation.views import in_polarity_of, safe_views
from unshift.training.state import Part

_SOURCE_ONLY_LEAST, _SOURCE_ONLY_MOST = 0.1, 0.25  # shares of the steps, at the start
_READY_ACCURACY = 0.8
_KEPT_FIRST, _KEPT_LAST = 0.55, 0.95  # the share of each class's pseudo-labels that is trusted
_LIFT_UNTIL = 0.7
_NEIGHBOURS = 10
_LABEL_SMOOTHING = 0.1
_WARM_UP_STEPS = 20
_VALUES_PER_DRAW = 2**20


class RefinementStage:
    name = "refinement"

    def __init__(self, source_network: Network, source: Tensor, target: Tensor, schedule: Schedule) -> None:
        source = source[torch.randperm(len(source), device=source.device)[: schedule.anchor_images]]
        self.student, self.network = copy.deepcopy(source_network), copy.deepcopy(source_network)
        self.source, self.target, self.schedule = in_polarity_of(target, source), target, schedule
        self.rounds = rounds(schedule.refine_steps, schedule.refine_rounds)

        self.source_labels = classify(source_network, source)
        classes = encode(source_network, source[:1])[1].shape[1]
        self.floors = class_floors(class_shares(self.source_labels, classes))
        probed = slice(schedule.probed_images)
        self.views = safe_views(partial(classify, source_network), source[probed], self.source_labels[probed])

        self.optimizer = torch.optim.AdamW(schedule.unfreeze(self.student.encoder))
        self.parts: dict[str, Part] = {"student": self.student, "network": self.network, "optimizer": self.optimizer}

    def start_from(self, network: Network) -> None:
        self.student.load_state_dict(network.state_dict())
        self.network.load_state_dict(network.state_dict())

    def train(self, steps: range, advance: Callable[[int], None]) -> dict[str, float]:
        total = self.schedule.refine_steps
        batches = self._batches(len(steps), progress=steps.stop / total)
        average = get_ema_multi_avg_fn(max(0, 1 - 2 / len(steps)))
        averaged, trained = _floats(self.network), _floats(self.student)
        self.student.encoder.train(not self.schedule.gentle)
        losses = []
        for step, (images, labels) in zip(steps, batches, strict=True):
            pace = min(1, (step + 1) / _WARM_UP_STEPS, 2 * (1 - step / total))
            self.optimizer.param_groups[0]["lr"] = pace * self.schedule.refine_rate
            loss = cross_entropy(self.student(images), labels, label_smoothing=_LABEL_SMOOTHING)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            average(averaged, trained, None)
            losses.append(loss.detach())
            advance(1)
        return {"self_training_loss": torch.stack(losses).mean().item()}

    def _batches(self, count: int, progress: float) -> Iterator[tuple[Tensor, Tensor]]:
        size = self.schedule.batch_size
        source_view = partial(self.views.of_source, target=self.target)
        if progress <= _SOURCE_ONLY_LEAST or (progress <= _SOURCE_ONLY_MOST and not self._knows(source_view)):
            yield from _draw(self.source, self.source_labels, source_view, count, size + size // 2)
            return
        anchors = _draw(self.source, self.source_labels, source_view, count, size // 2)
        labelled = _draw(*self._label_target(progress), self.views.of_target, count, size)
        for (source, source_labels), (target, target_labels) in zip(anchors, labelled, strict=True):
            yield torch.cat([source, target]), torch.cat([source_labels, target_labels])

    def _knows(self, source_view: Callable[[Tensor], Tensor]) -> bool:
        """Whether the encoder reads views of the source well. Until then, its pseudo-labels would mislead it."""
        images, labels = next(_draw(self.source, self.source_labels, source_view, 1, self.schedule.probed_images))
        return bool((classify(self.network, images) == labels).float().mean() >= _READY_ACCURACY)

    def _label_target(self, progress: float) -> tuple[Tensor, Tensor]:
        drawn = torch.randperm(len(self.target), device=self.target.device)[: self.schedule.labelled_images]
        images = self.target[drawn]
        features, logits = encode(self.network, images)
        neighbours = nearest(directions(features), _NEIGHBOURS)
        # Late in the run no class is lifted, so that one which was revived by mistake can empty again.
        confidence, labels = pseudo_labels(logits, neighbours, self.floors * (progress <= _LIFT_UNTIL))
        sure = surest_of_each_class(confidence, labels, _KEPT_FIRST + (_KEPT_LAST - _KEPT_FIRST) * progress)
        return images[sure], labels[sure]


def _draw(
    images: Tensor, labels: Tensor, view: Callable[[Tensor], Tensor], count: int, size: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """`count` batches of views. Small images are changed many batches at a time, which is much faster."""
    shuffles = [torch.randperm(len(images), device=images.device) for _ in range(count * size // len(images) + 1)]
    at_once = size * max(1, _VALUES_PER_DRAW // (size * images[0].numel()))
    for chosen in torch.cat(shuffles)[: count * size].split(at_once):
        yield from zip(view(images[chosen]).split(size), labels[chosen].split(size), strict=True)


def _floats(network: Network) -> list[Tensor]:
    return [tensor for tensor in network.encoder.state_dict().values() if tensor.is_floating_point()]
