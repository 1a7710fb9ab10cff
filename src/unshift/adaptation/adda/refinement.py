"""Self-training on the target, anchored on the source.

In each round an average of the recent encoders labels a fresh sample of the target, and the encoder learns to give
those labels to strongly changed views. Every batch also holds source images, some in the target's style, with the
source model's answers as their labels. They keep each class meaning what it meant.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from unshift.adaptation.adda.pseudo_labels import class_floors, pseudo_labels
from unshift.adaptation.adda.schedule import Schedule
from unshift.adaptation.adda.views import inverted_to_match, safe_views
from unshift.evidence.graph import class_shares, directions, nearest, surest_of_each_class
from unshift.models.network import Network, classify, encode
from unshift.training.stage import StudentStage, rounds

_SOURCE_ONLY_LEAST, _SOURCE_ONLY_MOST = 0.1, 0.25  # shares of the steps, at the start
_READY_ACCURACY = 0.8
_KEPT_FIRST, _KEPT_LAST = 0.55, 0.95  # the share of each class's pseudo-labels that is trusted
_LIFT_UNTIL = 0.7
_NEIGHBOURS = 10
_VALUES_PER_DRAW = 2**20


class RefinementStage(StudentStage):
    name = "refinement"

    def __init__(self, source_network: Network, source: Tensor, target: Tensor, schedule: Schedule) -> None:
        source = source[torch.randperm(len(source), device=source.device)[: schedule.anchor_images]]
        super().__init__(source_network, schedule.refine_steps)
        self.source, self.target, self.schedule = inverted_to_match(target, source), target, schedule
        self.rounds = rounds(schedule.refine_steps, schedule.refine_rounds)

        self.source_labels = classify(source_network, source)
        classes = encode(source_network, source[:1])[1].shape[1]
        self.floors = class_floors(class_shares(self.source_labels, classes))
        probed = slice(schedule.probed_images)
        self.views = safe_views(partial(classify, source_network), source[probed], self.source_labels[probed])

        self.optimise([(schedule.unfreeze(self.student.encoder), schedule.refine_rate)])

    def batches(self, count: int, progress: float) -> Iterator[tuple[Tensor, Tensor]]:
        self.student.encoder.train(not self.schedule.gentle)
        size = self.schedule.batch_size
        source_view = partial(self.views.of_source, target=self.target)
        if progress <= _SOURCE_ONLY_LEAST or (progress <= _SOURCE_ONLY_MOST and not self._knows(source_view)):
            yield from draw(self.source, self.source_labels, source_view, count, size + size // 2)
            return
        anchors = draw(self.source, self.source_labels, source_view, count, size // 2)
        labelled = draw(*self._label_target(progress), self.views.of_target, count, size)
        for (source, source_labels), (target, target_labels) in zip(anchors, labelled, strict=True):
            yield torch.cat([source, target]), torch.cat([source_labels, target_labels])

    def _knows(self, source_view: Callable[[Tensor], Tensor]) -> bool:
        """Whether the encoder reads views of the source well. Until then, its pseudo-labels would mislead it."""
        images, labels = next(draw(self.source, self.source_labels, source_view, 1, self.schedule.probed_images))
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


def draw(
    images: Tensor, labels: Tensor, view: Callable[[Tensor], Tensor], count: int, size: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """`count` batches of views. Small images are changed many batches at a time, which is much faster."""
    shuffles = [torch.randperm(len(images), device=images.device) for _ in range(count * size // len(images) + 1)]
    at_once = size * max(1, _VALUES_PER_DRAW // (size * images[0].numel()))
    for chosen in torch.cat(shuffles)[: count * size].split(at_once):
        yield from zip(view(images[chosen]).split(size), labels[chosen].split(size), strict=True)
