"""The models and data that an experiment runs on."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

import unshift
from unshift.data.datasets import CorruptedSet, open_corrupted, open_dataset
from unshift.data.folder import open_folder
from unshift.data.imageset import ImageSet
from unshift.devices import resolve_device
from unshift.evaluation.comparison import Protocol, compare
from unshift.evaluation.methods import LAMBDA2, PAPER
from unshift.evaluation.runner import Execution
from unshift.evaluation.selection import labelled_for
from unshift.loading import load
from unshift.models.model import Model

IMAGENET_MODELS = [
    "timm/densenet121.ra_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "timm/inception_v3.tv_in1k",
    "timm/mobilenetv3_large_100.ra_in1k",
    "timm/resnet50.a1_in1k",
]

TUNING_IMAGES = 5000

# For each small data set: its folder in the benchmark data, and how that data's own ResNet-20 takes its input.
SMALL = {
    "mnist": ("mnist", {"size": (28, 28), "mean": [0], "std": [1]}),
    "cifar10": ("cifar10-subset", {"size": (32, 32), "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}),
}


@dataclass
class Subject:
    """One calibrated model, and the corrupted images that it is tested on."""

    classifier: Model
    calibration: unshift.Calibration
    clean: ImageSet  # to calibrate and tune on
    data: CorruptedSet
    fast: bool
    sample: int | None

    @property
    def model(self):
        return self.classifier.module

    @property
    def norm(self):
        return "GN" if any(isinstance(layer, nn.GroupNorm) for layer in self.model.modules()) else "BN"

    def npc(self, lambda1=None, lambda2=LAMBDA2, sites=None):
        """NP-C with no tuning, by default at the weights that the paper chose for this data set and norm."""
        lambda1 = PAPER[self.data.suite].lambda1(self.model) if lambda1 is None else lambda1
        if self.fast:
            return unshift.NPC(self.model, self.calibration, strength=lambda1 * (1 - lambda2), sites=sites)
        return unshift.PaperNPC(self.model, self.calibration, lambda1, lambda2, sites=sites)

    def tuned(self):
        """NP-C tuned on shifts that the test has none of."""
        images = self.clean.spread(TUNING_IMAGES)
        return unshift.NPC(self.model, unshift.tune(self.classifier, self.calibration, images, shifts="held-out"))

    def bn_adapt(self, pool=False):
        return unshift.BNAdapt(self.model, PAPER[self.data.suite].prior, pool=pool)

    def rivals(self):
        """The two methods of the paper's tables. BN-adapt has nothing to adapt in a GroupNorm model."""
        return ({"BN-adapt": self.bn_adapt()} if self.norm == "BN" else {}) | {"NP-C": self.npc()}

    def score(self, methods, *, clean=False, **choices):
        """The paper averages over all corruptions: 15 for MNIST-C and otherwise 19."""
        data = self.data if clean else replace(self.data, clean=None)
        # Mixed order fills every batch, and changes nothing for a method that treats each image alone.
        protocol = Protocol(methods, **{"corruptions": "all", "sample": self.sample, "order": "mixed"} | choices)
        return compare(self.classifier, data, None, protocol, Execution(progress=sys.stderr.isatty()))


def small_subjects(name, arguments):
    """The ResNet-20s for "mnist" or "cifar10", calibrated on training images."""
    folder, preprocessing = SMALL[name]
    root = arguments.clean or _in_data(arguments, folder)
    data = open_corrupted(arguments.corrupted or _in_data(arguments, f"corrupted/{name}-c-sample.npz"))
    if data.suite != name:
        raise unshift.UnshiftError(f"This experiment is on {name}, and {data.name} is of the {data.suite} suite.")
    data = replace(data, clean=open_dataset(name, root, split="test").spread(None if data.official else 1000))
    classifiers = [load(file) for file in arguments.model or ()] or [
        load("resnet20", weights=_in_data(arguments, f"models/resnet20-{name}.safetensors"), **preprocessing)
    ]
    training = open_dataset(name, root, split="train")
    return [_subject(classifier, training, data, arguments) for classifier in classifiers]


def imagenet_subjects(arguments, default_models):
    """Pretrained models, one at a time, with ImageNet-C or else labelled photos that are corrupted on the fly."""
    photos = open_folder(arguments.clean or _in_data(arguments, "photos/calibration"))
    if arguments.corrupted:
        data = open_corrupted(arguments.corrupted)
    else:
        data = open_folder(_in_data(arguments, "photos/val"))
    for name in arguments.model or default_models:
        yield _subject(load(name).to(memory_format=torch.channels_last), photos, data, arguments)


def _subject(classifier, clean, data, arguments):
    classifier.module.to(resolve_device(arguments.device))
    calibration = unshift.calibrate(classifier, clean.spread(arguments.calibration_images), quantiles=256)
    return Subject(classifier, calibration, clean, labelled_for(data, classifier), arguments.fast, arguments.sample)


def _in_data(arguments, path) -> Path:
    if arguments.data is None:
        raise unshift.UnshiftError(f"Give --data, or the option that takes the place of its {path}.")
    return arguments.data / path
