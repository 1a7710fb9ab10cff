"""Two models on every photo, clean and under every test corruption at three severities."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from unshift.corruptions import SUITES, corrupt, image_rng
from unshift.data.pixels import Bytes, to_bytes
from unshift.demo.photos import Photo
from unshift.models.model import Model
from unshift.modules import placement
from unshift.progress import progress_bar

_SUITE = "imagenet"
CORRUPTIONS = SUITES[_SUITE].test
SEVERITIES = (1, 3, 5)


@dataclass(frozen=True)
class Trial:
    photo: Photo
    corruption: str | None  # None for the clean photo
    severity: int | None
    pixels: Bytes
    answers: dict[str, int]  # by model
    seconds: dict[str, float]

    def right(self, model: str) -> bool:
        return self.answers[model] in self.photo.classes


def compare(models: Mapping[str, Model], photos: Sequence[Photo], *, progress: bool = False) -> list[Trial]:
    """The models, which prepare images alike, take turns on each batch, so that a busy machine slows both."""
    preprocessing = next(iter(models.values())).preprocessing
    clean = np.stack([to_bytes(preprocessing.fit(photo.read())) for photo in photos])
    for model in models.values():
        _timed_answers(model, clean)  # compiles kernels, which is not to be timed

    trials = []
    shifts = [(None, None), *product(CORRUPTIONS, SEVERITIES)]
    with progress_bar("Comparing", len(shifts) * len(photos), show=progress) as advance:
        for corruption, severity in shifts:
            batch = clean if corruption is None else _corrupted(clean, corruption, severity)
            results = {name: _timed_answers(model, batch) for name, model in models.items()}
            seconds = {name: elapsed / len(photos) for name, (_, elapsed) in results.items()}
            for place, photo in enumerate(photos):
                answers = {name: classes[place] for name, (classes, _) in results.items()}
                trials.append(Trial(photo, corruption, severity, batch[place], answers, seconds))
            advance(len(photos))
    return trials


def _corrupted(batch: Bytes, name: str, severity: int | None) -> Bytes:
    generators = (image_rng(0, name, severity, place) for place in range(len(batch)))
    return np.stack([corrupt(image, name, severity, suite=_SUITE, rng=next(generators)) for image in batch])


@torch.inference_mode()
def _timed_answers(model: Model, batch: Bytes) -> tuple[list[int], float]:
    inputs = model.preprocessing.normalise(batch).to(*placement(model))
    start = time.perf_counter()
    answers = model.task.decide(model.logits(inputs)).tolist()  # `tolist` waits for a GPU
    return answers, time.perf_counter() - start
