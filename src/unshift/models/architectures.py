"""Models that are built from a name: our own two, torchvision's, and the user's factory."""

import hashlib
import importlib
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import torchvision
from torch import Tensor, nn

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line, unknown_name
from unshift.models.lenet import LeNet
from unshift.models.resnet20 import ResNet20
from unshift.models.task import not_a_classifier

BUILT_IN = ("lenet", "resnet20")

_FIRST_LAYER = {"lenet": r"encoder\.0\.weight$", "resnet20": r"(?<!\d\.)conv1\.weight$"}


@dataclass(frozen=True)
class Built:
    """A model, and as much as its source says about using it."""

    name: str
    module: nn.Module
    preprocessing: Preprocessing | None = None
    classes: Sequence[Sequence[str]] = ()  # lists of names: the first with one for each output is right
    task: str | None = None
    config: dict[str, Any] | None = None
    weights_file: str | None = None
    assumed: bool = False  # the preprocessing is the architecture's, and these weights may have had another
    learnt_from: frozenset[str] = frozenset()


def built_in(name: str, state: Mapping[str, Tensor]) -> Built:
    """The variant of LeNet or ResNet-20 that these weights are for."""
    first = next((tensor for key, tensor in state.items() if re.search(_FIRST_LAYER[name], key)), None)
    channels = 1 if first is not None and first.shape[1:2] == (1,) else 3
    batch_norm = any(key.endswith("running_mean") for key in state)
    if name == "lenet":
        return Built(name, LeNet(channels, regularised=batch_norm))
    return Built(name, ResNet20(channels, norm="batch" if batch_norm else "group"))


def from_torchvision(name: str, *, pretrained: bool) -> Built:
    known = torchvision.models.list_models(torchvision.models)
    if name not in known:
        if name in torchvision.models.list_models():
            raise not_a_classifier(f"torchvision:{name} is for another task")
        raise unknown_name("torchvision classifier", name, known)
    weights = torchvision.models.get_model_weights(name)["DEFAULT"]
    # These two rescale their input only when built with their published weights.
    options = {"transform_input": True, "init_weights": False} if name in ("googlenet", "inception_v3") else {}
    try:
        model = torchvision.models.get_model(name, weights=weights if pretrained else None, **options)
    except OSError as error:
        raise UnshiftError(
            f"Cannot download the weights of torchvision:{name} ({first_line(error)}); give them with --weights."
        ) from error
    transform = weights.transforms()
    preprocessing = Preprocessing(
        size=(transform.crop_size[0], transform.crop_size[0]),
        short_side=transform.resize_size[0],
        mean=transform.mean,
        std=transform.std,
        interpolation=transform.interpolation.value,
    )
    return Built(f"torchvision:{name}", model, preprocessing, [weights.meta["categories"]])


def is_torchvisions_file(name: str, path: Path) -> bool:
    """Whether the file is the download of the default weights, whose name ends in the start of its SHA-256."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return digest[:8] in torchvision.models.get_model_weights(name)["DEFAULT"].url


def from_factory(name: str) -> Built:
    """Call `module:factory` without arguments. The module may lie in the current folder, or be a path to a file."""
    path, _, factory = name.rpartition(":")
    folder, module = os.path.split(os.path.abspath(path.removesuffix(".py")))
    sys.path.insert(0, folder)
    try:
        model = reduce(getattr, factory.split("."), importlib.import_module(module))()  # type: ignore[operator]
    except Exception as error:  # the user's own code
        raise UnshiftError(f"Cannot build the model {name} ({type(error).__name__}: {first_line(error)}).") from error
    finally:
        sys.path.remove(folder)
    if not isinstance(model, nn.Module):
        raise UnshiftError(f"{name} must return a torch.nn.Module, not {type(model).__name__}.")
    return Built(f"{module}:{factory}", model)
