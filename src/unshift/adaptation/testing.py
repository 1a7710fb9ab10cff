"""Accuracy on labelled test images, which play no part in any choice."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from unshift.data.imageset import ImageSet
from unshift.data.labels import check_class_order
from unshift.data.loading import OnSkip, load_batches, require_readable
from unshift.models.model import Model
from unshift.modules import shadow
from unshift.progress import progress_bar


@dataclass(frozen=True)
class Tested:
    labels: NDArray[np.int64]
    predictions: dict[str, NDArray[np.int64]]  # by the name of the model

    def accuracy(self) -> dict[str, float]:
        return {name: float(np.mean(predicted == self.labels)) for name, predicted in self.predictions.items()}


@torch.no_grad()
def run_on_labelled(
    models: Mapping[str, Model], images: ImageSet, *, on_skip: OnSkip | None = None, progress: bool = False
) -> Tested:
    """Run models that share their preprocessing, the plain one first, on images that `match_labels` gave."""
    assert images.labels is not None
    models = {name: model.replace(module=shadow(model.plain.module)) for name, model in models.items()}
    kept: list[int] = []
    predictions: dict[str, list[int]] = {name: [] for name in models}
    preprocessing = next(iter(models.values())).preprocessing
    with progress_bar("Testing", len(images), show=progress) as advance:
        for batch in load_batches(images, preprocessing, 64, workers=None if images.files else 0, on_skip=on_skip):
            kept.extend(batch.indices)
            for name, model in models.items():
                predictions[name] += model.task.decide(model.logits(batch.inputs)).tolist()
            advance(len(batch.indices))
    require_readable(images, kept)
    check_class_order(images.subset(kept), next(iter(predictions.values())))
    return Tested(images.labels[kept], {name: np.array(predicted) for name, predicted in predictions.items()})
