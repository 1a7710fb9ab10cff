"""Predictions for a folder, streamed from its files to a CSV."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TextIO

import torch
from torch import Tensor, nn

from unshift.data.imageset import ImageSet
from unshift.data.loading import OnSkip, load_batches
from unshift.models.model import Model
from unshift.models.task import scores_of
from unshift.modules import placement
from unshift.npc import NPC

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\n")


class Prediction(NamedTuple):
    file: str
    class_index: int
    label: str
    confidence: float
    shift_score: float | None


@dataclass
class Tally:
    """Counts the predictions that pass through it, and those whose shift score is above the threshold."""

    threshold: float | None
    images: int = field(default=0, init=False)
    shifted: int = field(default=0, init=False)

    def count(self, predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        for prediction in predictions:
            self.images += 1
            if self.threshold is not None and prediction.shift_score is not None:
                self.shifted += prediction.shift_score > self.threshold
            yield prediction


def predict_files(
    classifier: Model,
    images: ImageSet,
    batch_size: int,
    *,
    workers: int | None = None,
    on_skip: OnSkip | None = None,
) -> Iterator[Prediction]:
    """A prediction for each readable image, in order. It has a shift score if the classifier's model is an `NPC`."""
    device, dtype = placement(classifier.module)
    for batch in load_batches(images, classifier.preprocessing, batch_size, workers=workers, on_skip=on_skip):
        logits, scores = _run(classifier.module, batch.inputs.to(device, dtype))
        confidences, classes = logits.float().softmax(dim=1).max(dim=1)
        for index, best, confidence, score in zip(
            batch.indices, classes.tolist(), confidences.tolist(), scores, strict=True
        ):
            file = images.files[index] if images.files else str(index)
            yield Prediction(
                file, best, classifier.classes[best] if classifier.classes else str(best), confidence, score
            )


def write_csv(predictions: Iterable[Prediction], stream: TextIO) -> None:
    """Write the rows so that a spreadsheet takes no name for a formula, and every `file` is still a valid path."""
    writer = csv.writer(stream, lineterminator="\n")
    for place, (file, class_index, label, confidence, score) in enumerate(predictions):
        if place == 0:
            writer.writerow(Prediction._fields)
        shown_score = "" if score is None else f"{score:.4f}"
        writer.writerow([_as_text(file, "./"), class_index, _as_text(label, "'"), f"{confidence:.4f}", shown_score])


@torch.inference_mode()
def _run(model: nn.Module, inputs: Tensor) -> tuple[Tensor, Sequence[float | None]]:
    if not isinstance(model, NPC):
        return scores_of(model(inputs)), [None] * len(inputs)
    scores = model.shift_score(inputs)  # first, because a model may overwrite its input
    return scores_of(model(inputs)), scores.tolist()


def _as_text(name: str, guard: str) -> str:
    # A file name need not be valid Unicode, and the csv module would leave a carriage return unquoted.
    name = name.encode(errors="backslashreplace").decode().replace("\r", "\\r")
    return guard + name if name.lstrip(" ").startswith(_FORMULA_STARTS) else name
