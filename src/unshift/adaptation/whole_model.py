"""Adapting a whole classifier to a set of image files, and testing it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unshift.adaptation.domains import capacity
from unshift.adaptation.network import Headless, Network, encode, split_at_head
from unshift.adaptation.run import adda
from unshift.adaptation.selection import Checkpoint
from unshift.data.imageset import ImageSet
from unshift.data.loading import OnSkip, load_batches
from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError
from unshift.models.model import Model
from unshift.models.task import scores_of
from unshift.modules import placement
from unshift.progress import progress_bar

_FEATURES_SHOWN = 250


@dataclass(frozen=True)
class Adapted:
    classifier: Model
    history: list[Checkpoint]


@dataclass(frozen=True)
class Tested:
    labels: NDArray[np.int64]
    predictions: dict[str, NDArray[np.int64]]  # by the name of the model

    def accuracy(self) -> dict[str, float]:
        return {name: float(np.mean(predicted == self.labels)) for name, predicted in self.predictions.items()}


def load_domain(
    images: ImageSet, preprocessing: Preprocessing, *, on_skip: OnSkip | None = None, progress: bool = False
) -> Tensor:
    """The images at the model's size and channel count, without their labels. A large set is sampled evenly."""
    room = capacity(preprocessing.channels * preprocessing.size[0] * preprocessing.size[1])
    if len(images) > room:
        images = images.subset(np.arange(room) * len(images) // room)
    batches = []
    with progress_bar("Reading images", len(images), show=progress) as advance:
        for batch in load_batches(images, preprocessing, 256, workers=None if images.files else 0, on_skip=on_skip):
            batches.append(batch.inputs)
            advance(len(batch.inputs))
    if not batches:
        raise UnshiftError(f"None of the images in {images.name} could be read.")
    return torch.cat(batches)


def adapt_classifier(classifier: Model, source: Tensor, target: Tensor, **options: Any) -> Adapted:
    """`adda`, with these options, on a model that is split at its head and then joined again."""
    encoder, head = split_at_head(classifier.module, source[:2])
    result = adda(encoder, head, source, target, **options)
    adapted = result.model.encoder
    assert isinstance(adapted, Headless)
    return Adapted(classifier.replace(module=adapted.with_head(head)), result.history)


def features_of(before: Model, after: Model, source: Tensor, target: Tensor) -> list[Tensor]:
    """The features of a few images: the source's, then the target's before and after adaptation."""
    features = []
    for classifier, images in ((before, source), (before, target), (after, target)):
        few = images[torch.linspace(0, len(images) - 1, min(len(images), _FEATURES_SHOWN)).long()]
        features.append(encode(Network(*split_at_head(classifier.module, few[:2])), few)[0].cpu())
    return features


@torch.no_grad()
def run_on_labelled(
    classifiers: dict[str, Model], images: ImageSet, *, on_skip: OnSkip | None = None, progress: bool = False
) -> Tested:
    """Run models that share their preprocessing on images whose labels follow the models' classes."""
    assert images.labels is not None
    kept: list[int] = []
    predictions: dict[str, list[int]] = {name: [] for name in classifiers}
    preprocessing = next(iter(classifiers.values())).preprocessing
    with progress_bar("Testing", len(images), show=progress) as advance:
        for batch in load_batches(images, preprocessing, 64, workers=None if images.files else 0, on_skip=on_skip):
            kept.extend(batch.indices)
            for name, classifier in classifiers.items():
                logits = scores_of(classifier.module(batch.inputs.to(*placement(classifier.module))))
                predictions[name] += logits.argmax(1).tolist()
            advance(len(batch.indices))
    if not kept:
        raise UnshiftError(f"None of the images in {images.name} could be read.")
    return Tested(images.labels[kept], {name: np.array(predicted) for name, predicted in predictions.items()})
