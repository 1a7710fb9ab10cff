"""Two models on every photo, clean and under every test corruption at three severities."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import nn

from unshift.corruptions import SUITES, corrupt, image_rng
from unshift.data.preprocessing import Pixels, Preprocessing
from unshift.demo.photos import Photo
from unshift.models.task import scores_of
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
    pixels: Pixels
    answers: dict[str, int]  # by model
    seconds: dict[str, float]

    def right(self, model: str) -> bool:
        return self.answers[model] in self.photo.classes


def compare(
    models: Mapping[str, nn.Module], preprocessing: Preprocessing, photos: Sequence[Photo], *, progress: bool = False
) -> list[Trial]:
    """The models take turns on each batch, so that a busy machine slows both alike."""
    clean = np.stack([preprocessing.fit(photo.read()) for photo in photos])
    for model in models.values():
        _timed_answers(model, preprocessing, clean)  # compiles kernels, which is not to be timed

    trials = []
    shifts = [(None, None), *product(CORRUPTIONS, SEVERITIES)]
    with progress_bar("Comparing", len(shifts) * len(photos), show=progress) as advance:
        for corruption, severity in shifts:
            batch = clean if corruption is None else _corrupted(clean, corruption, severity)
            results = {name: _timed_answers(model, preprocessing, batch) for name, model in models.items()}
            seconds = {name: elapsed / len(photos) for name, (_, elapsed) in results.items()}
            for place, photo in enumerate(photos):
                answers = {name: classes[place] for name, (classes, _) in results.items()}
                trials.append(Trial(photo, corruption, severity, batch[place], answers, seconds))
            advance(len(photos))
    return trials


def _corrupted(batch: Pixels, name: str, severity: int | None) -> Pixels:
    generators = (image_rng(0, name, severity, place) for place in range(len(batch)))
    return np.stack([corrupt(image, name, severity, suite=_SUITE, rng=next(generators)) for image in batch])


@torch.inference_mode()
def _timed_answers(model: nn.Module, preprocessing: Preprocessing, batch: Pixels) -> tuple[list[int], float]:
    inputs = preprocessing.normalise(batch).to(*placement(model))
    start = time.perf_counter()
    answers = scores_of(model(inputs)).argmax(dim=1).tolist()  # `tolist` waits for a GPU
    return answers, time.perf_counter() - start
