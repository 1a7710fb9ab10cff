"""Training ResNet-20 as in the NP-C paper, and LeNet as in ADDA."""

import math
import os
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from unshift.data.folder import require_labels
from unshift.data.imageset import ImageSet
from unshift.data.loading import OnSkip, load_pixels, require_readable
from unshift.data.pixels import to_bytes
from unshift.data.preprocessing import Preprocessing
from unshift.data.sources import ImageSources, Labels, open_images
from unshift.devices import resolve_device
from unshift.errors import UnshiftError, unknown_name
from unshift.files import PathLike, beside, check_writable
from unshift.models.lenet import LeNet
from unshift.models.model import Model
from unshift.models.resnet20 import ResNet20
from unshift.models.task import Task
from unshift.models.weights import WEIGHTS
from unshift.training.augmentation import crop_and_flip
from unshift.training.loop import Epoch, fit
from unshift.training.recipe import Recipe
from unshift.training.seeding import seeded

# The paper gives the epochs and rates. Batch size, momentum and weight decay are those of He et al. 2016.
MNIST_RECIPE = Recipe(50, "sgd", 0.1, weight_decay=1e-4, decay_at=(25 / 50, 40 / 50))
CIFAR_RECIPE = Recipe(300, "sgd", 0.1, weight_decay=1e-4, decay_at=(150 / 300, 225 / 300))
LENET_STEPS = 10_000
MUON_RATE, MUON_DECAY = 0.02, 0.01

_OPTIMIZERS = ("paper", "muon")
_NORMS = {"resnet20": ("batch", "group"), "lenet": ("none", "batch")}  # the default comes first


@dataclass(frozen=True)
class Trained:
    model: Model
    recipe: Recipe
    images: int
    history: list[Epoch]


def train(
    images: ImageSources,
    architecture: str = "resnet20",
    *,
    output: PathLike | None = None,
    resume: PathLike | None = None,
    labels: Labels | None = None,
    task: str = "multiclass",
    norm: str | None = None,
    optimizer: str = "paper",
    epochs: int | None = None,
    learning_rate: float | None = None,
    batch_size: int = 128,
    pixel_max: float | None = None,
    limit: int | None = None,
    download: bool = False,
    seed: int = 0,
    device: str | torch.device = "auto",
    on_skip: OnSkip | None = None,
    progress: bool = False,
) -> Trained:
    """Train one of the papers' small models from scratch.

    ResNet-20 (He et al. 2016) gets the NP-C paper's MNIST recipe on a grey data set, and its CIFAR-10 recipe otherwise.
    LeNet gets that of ADDA (Tzeng et al. 2017).

    Args:
        images: A labelled folder, a list of images, or a data set's name.
        architecture: "resnet20" or "lenet".
        output: The weights file to write. A stopped run then resumes from `OUTPUT.resume`.
        resume: Another file to resume from, which is left for the caller to delete.
        labels: A table, a mapping or a list. By default, class folders give the labels.
        task: "multiclass", or "multilabel" for several labels an image.
        norm: For ResNet-20, "batch" (the default) or "group". For LeNet, "none" (the default) or "batch".
        optimizer: "paper", or "muon" (Jordan et al. 2024), which needs far fewer epochs.
        epochs: In place of the recipe's, as is `learning_rate`. The rate's decays move with it.
        pixel_max: The value of white in deep images that declare none.
        on_skip: Is told of each unreadable file, which is then left out. Without it, such a file is an error.

    Returns:
        The `.model`, with its `.recipe`, the number of `.images`, and the `.history` of each epoch's loss and accuracy.

    Example:
        >>> model = unshift.train("photos/", epochs=30, output="resnet20.safetensors").model
    """
    norm, target = _checked_norm(architecture, norm), resolve_device(str(device))
    if optimizer not in _OPTIMIZERS:
        raise unknown_name("optimizer", optimizer, _OPTIMIZERS)
    learned = Task("multiclass" if task == "binary" else task)  # two classes get two outputs
    learned.require_classifier()
    if output is not None:
        check_writable(output, WEIGHTS.output)
        if resume is not None and os.path.realpath(resume) == os.path.realpath(output):
            raise UnshiftError(f"{output} cannot be both the output and the file to resume from.")
    opened = open_images(
        images, labels=labels, multilabel=learned == "multilabel", split="train", download=download, limit=limit
    )
    targets, classes = require_labels(opened).labels, opened.classes or []
    assert targets is not None
    if len(np.unique(targets, axis=0)) < 2:
        raise UnshiftError(f"Training needs images of two or more classes, and {opened.name} has one.")
    colour = architecture == "resnet20" and (opened.files is not None or to_bytes(opened.read(0)).shape[2] == 3)

    recipe = CIFAR_RECIPE if colour else MNIST_RECIPE
    if architecture == "lenet":
        recipe = Recipe(math.ceil(LENET_STEPS / math.ceil(len(opened) / batch_size)))
    if optimizer == "muon":
        recipe = Recipe(recipe.epochs, "muon", MUON_RATE, weight_decay=MUON_DECAY)
    chosen = {"epochs": epochs, "learning_rate": learning_rate, "batch_size": batch_size}
    recipe = replace(recipe, **{name: value for name, value in chosen.items() if value is not None})  # type: ignore[arg-type]

    inputs, kept, preprocessing = _load(opened, colour, pixel_max, on_skip)
    with seeded(seed):
        module = _build(architecture, norm, preprocessing.channels, len(classes))
    digits = all(name.isdecimal() for name in classes)  # a mirrored digit is not that digit
    own_state = beside(output, ".resume") if resume is None else None
    layout = torch.contiguous_format if norm == "group" else torch.channels_last  # the faster for each norm
    history = fit(
        module.to(target, memory_format=layout),  # type: ignore[call-overload]
        inputs,
        torch.from_numpy(targets[kept]),
        recipe,
        transform=partial(crop_and_flip, flip=not digits) if colour else nn.Identity(),
        task=learned,
        seed=seed,
        resume=resume or own_state,
        progress=progress,
    )
    model = Model(architecture, module, preprocessing, classes, learned)
    if output is not None:
        model.save(output)
    if own_state is not None:
        own_state.unlink(missing_ok=True)
    return Trained(model, recipe, len(inputs), history)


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


def _load(
    images: ImageSet, colour: bool, pixel_max: float | None, on_skip: OnSkip | None
) -> tuple[Tensor, np.ndarray, Preprocessing]:
    """The readable images as the model takes them, and their indices. Colour is standardised; grey stays in 0..1."""
    channels, side = (3, 32) if colour else (1, 28)
    if pixel_max is not None and not 0 < pixel_max < math.inf:
        raise UnshiftError(f"The value of white must be above 0, not {pixel_max}.")
    preprocessing = Preprocessing(size=(side, side), mean=(0,) * channels, std=(1,) * channels, pixel_max=pixel_max)
    batches = list(load_pixels(images, preprocessing, 256, workers=None if images.files else 0, on_skip=on_skip))
    require_readable(images, [index for _, indices in batches for index in indices])
    pixels, kept = (np.concatenate(column) for column in zip(*batches, strict=True))
    if colour:
        planes = np.moveaxis(pixels, 3, 0)
        mean = tuple(round(float(plane.mean()) / 255, 4) for plane in planes)
        std = tuple(round(max(float(plane.std()), 1) / 255, 4) for plane in planes)
        preprocessing = Preprocessing(size=(side, side), mean=mean, std=std, pixel_max=pixel_max)
    return preprocessing.normalise(pixels), kept, preprocessing
