"""One trial: train a source model, adapt it with the defaults, and test each result once."""

import copy
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import nn

from unshift.adaptation import adda
from unshift.adaptation.adda.adversarial import new_discriminator
from unshift.adaptation.adda.refinement import RefinementStage
from unshift.adaptation.source import NewLeNet, with_new_head
from unshift.adaptation.testing import run_on_labelled
from unshift.data.datasets import open_dataset
from unshift.data.folder import open_folder
from unshift.data.imageset import ImageSet
from unshift.data.labels import match_labels
from unshift.loading import load
from unshift.models.network import joined

DIGIT_FOLDERS = {"mnist": "mnist", "usps": "usps", "svhn": "svhn-subset"}
METHODS = {
    "published": {"refine": False},
    "refined": {},  # gives "published" too
    "on logits": {"refine": False, "align": "logits"},
    "with LogSoftmax": {
        "refine": False,
        "discriminator": lambda width: nn.Sequential(new_discriminator(width), nn.LogSoftmax(1)),
    },
}


@dataclass(frozen=True)
class Trial:
    experiment: str
    source: str
    target: str
    model: str  # "none" or "batch" for LeNet's norm, or a pretrained model
    methods: tuple[str, ...]
    seed: int


def run_trial(trial: Trial, data: Path, device: torch.device, photo_size: int | None, models: Path | None) -> dict:
    started = time.process_time()
    source, source_test = _open(data, trial.source)
    target, target_test = _open(data, trial.target)
    if trial.experiment == "skew":
        target, target_test = (_skewed(images, trial.seed) for images in (target, target_test))

    if trial.source in DIGIT_FOLDERS:
        kept = models and models / f"{trial.source}-{trial.model}-{trial.seed}"
        before = NewLeNet(trial.model).train(source, device, seed=trial.seed, resume=kept)
    else:
        pretrained = load(trial.model, size=photo_size)
        pretrained.module.to(device, memory_format=torch.channels_last)
        before = with_new_head(pretrained, source)

    classifiers, histories = {"source only": before}, {}

    def keep_published(stage, network, start_from=RefinementStage.start_from):
        """Refinement starts from just what `refine=False` returns, so that need not be run again."""
        classifiers["published"] = joined(copy.deepcopy(network), before)
        start_from(stage, network)

    with mock.patch.object(RefinementStage, "start_from", keep_published):
        for name in trial.methods:
            adapted = adda(before, source, target, seed=trial.seed, **METHODS[name])
            classifiers[name], histories[name] = adapted.model, adapted.history

    accuracy = run_on_labelled(classifiers, match_labels(target_test, before.classes, len(before.classes))).accuracy()
    if source_test is not source:
        accuracy |= run_on_labelled({"on its own domain": before}, source_test).accuracy()
    seconds = time.process_time() - started
    return {"accuracy": accuracy, "histories": histories, "size": before.preprocessing.size, "cpu_seconds": seconds}


def _open(data: Path, name: str) -> tuple[ImageSet, ImageSet]:
    """The images to train on and to test on. The photo sets have no split: as is usual, all serve as both."""
    if name in DIGIT_FOLDERS:
        train, test = (open_dataset(name, data / DIGIT_FOLDERS[name], split=split) for split in ("train", "test"))
        return train, test
    photos = open_folder(data / "office-caltech" / name)
    return photos, photos


def _skewed(images: ImageSet, seed: int) -> ImageSet:
    """One class as half of the images, and two absent. The seed picks the three."""
    rng = np.random.default_rng(seed)
    common, *absent = rng.permutation(10)[:3]
    half = np.flatnonzero(images.labels == common)
    others = np.flatnonzero(~np.isin(images.labels, [common, *absent]))
    return images.subset(np.sort(np.concatenate([half, rng.choice(others, len(half), replace=False)])))
