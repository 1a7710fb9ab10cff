"""Training ResNet-20 as in the NP-C paper, and LeNet as in ADDA."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from unshift.data.folder import require_labels
from unshift.data.imageset import ImageSet
from unshift.data.loading import OnSkip, load_pixels
from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, unknown_name
from unshift.files import PathLike
from unshift.models.lenet import LeNet
from unshift.models.model import Model
from unshift.models.resnet20 import ResNet20
from unshift.training.augmentation import crop_and_flip
from unshift.training.loop import Epoch, fit
from unshift.training.recipe import Recipe
from unshift.training.seeding import seeded

# The paper gives the epochs and rates. Batch size, momentum and weight decay are those of He et al. 2016.
MNIST_RECIPE = Recipe(50, "sgd", 0.1, weight_decay=1e-4, decay_at=(25 / 50, 40 / 50))
CIFAR_RECIPE = Recipe(300, "sgd", 0.1, weight_decay=1e-4, decay_at=(150 / 300, 225 / 300))
LENET_STEPS = 10_000

_NORMS = {"resnet20": ("batch", "group"), "lenet": ("none", "batch")}  # the default comes first


@dataclass(frozen=True)
class Trained:
    classifier: Model
    recipe: Recipe
    images: int
    history: list[Epoch]


def train_classifier(
    architecture: str,
    images: ImageSet,
    device: torch.device,
    *,
    norm: str | None = None,
    epochs: int | None = None,
    learning_rate: float | None = None,
    batch_size: int = 128,
    seed: int = 0,
    resume: PathLike | None = None,
    on_skip: OnSkip | None = None,
    progress: bool = False,
) -> Trained:
    """A new model. ResNet-20 gets the paper's MNIST recipe on a grey data set, and its CIFAR-10 recipe otherwise."""
    norm = _checked_norm(architecture, norm)
    labels, classes = require_labels(images).labels, images.classes or []
    assert labels is not None
    if len(np.unique(labels)) < 2:
        raise UnshiftError(f"Training needs images of two or more classes, and {images.name} has one.")
    colour = architecture == "resnet20" and (images.files is not None or images.read(0).shape[2] == 3)

    recipe = CIFAR_RECIPE if colour else MNIST_RECIPE
    if architecture == "lenet":
        recipe = Recipe(math.ceil(LENET_STEPS / math.ceil(len(images) / batch_size)))
    chosen = {"epochs": epochs, "learning_rate": learning_rate, "batch_size": batch_size}
    recipe = replace(recipe, **{name: value for name, value in chosen.items() if value is not None})  # type: ignore[arg-type]

    inputs, kept, preprocessing = _load(images, colour, on_skip)
    with seeded(seed):
        model = _build(architecture, norm, preprocessing.channels, len(classes))
    digits = all(name.isdecimal() for name in classes)  # a mirrored digit is not that digit
    history = fit(
        model.to(device, memory_format=torch.channels_last),  # type: ignore[call-overload]
        inputs,
        torch.from_numpy(labels[kept]),
        recipe,
        transform=partial(crop_and_flip, flip=not digits) if colour else nn.Identity(),
        seed=seed,
        resume=resume,
        progress=progress,
    )
    return Trained(Model(architecture, model, preprocessing, classes), recipe, len(inputs), history)


def _checked_norm(architecture: str, norm: str | None) -> str:
    if architecture not in _NORMS:
        raise unknown_name("architecture", architecture, _NORMS)
    if norm not in (None, *_NORMS[architecture]):
        raise UnshiftError(f"The norm of {architecture} is {' or '.join(_NORMS[architecture])}, not {norm!r}.")
    return norm or _NORMS[architecture][0]


def _build(architecture: str, norm: str, channels: int, classes: int) -> nn.Module:
    if architecture == "lenet":
        return LeNet(channels, classes, regularised=norm == "batch")
    return ResNet20(channels, classes, "batch" if norm == "batch" else "group")


def _load(images: ImageSet, colour: bool, on_skip: OnSkip | None) -> tuple[Tensor, np.ndarray, Preprocessing]:
    """The readable images as the model takes them, and their indices. Colour is standardised; grey stays in 0..1."""
    channels, side = (3, 32) if colour else (1, 28)
    preprocessing = Preprocessing(size=(side, side), mean=(0,) * channels, std=(1,) * channels)
    batches = list(load_pixels(images, preprocessing, 256, workers=None if images.files else 0, on_skip=on_skip))
    if not batches:
        raise UnshiftError(f"None of the images in {images.name} could be read.")
    pixels, kept = (np.concatenate(column) for column in zip(*batches, strict=True))
    if colour:
        planes = np.moveaxis(pixels, 3, 0)
        mean = tuple(round(plane.mean() / 255, 4) for plane in planes)
        std = tuple(round(max(plane.std(), 1) / 255, 4) for plane in planes)
        preprocessing = Preprocessing(size=(side, side), mean=mean, std=std)
    return preprocessing.normalise(pixels), kept, preprocessing
