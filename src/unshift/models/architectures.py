"""Models that are built from a name: our own two, torchvision's, and the user's factory."""

import hashlib
import importlib
import math
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line, unknown_name
from unshift.models.lenet import LeNet
from unshift.models.resnet20 import ResNet20
from unshift.models.task import not_a_classifier
from unshift.models.weights import Weights

BUILT_IN = ("lenet", "resnet20")

_FIRST_LAYER = {"lenet": r"encoder\.0\.weight$", "resnet20": r"(?<!\d\.)conv1\.weight$"}

_AUXILIARY_HEAD = {"googlenet": "aux1", "inception_v3": "AuxLogits"}
_TRANSFORM_INPUT = {"transform_input=true": True, "transform_input=false": False}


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
    size: tuple[int, int] | None = None  # the input that the weights' shapes ask for
    published: bool = False  # a file of weights is one of the architecture's own


def built_in(name: str, state: Mapping[str, Tensor]) -> Built:
    """The variant of LeNet or ResNet-20 that these weights are for."""
    first = next((tensor for key, tensor in state.items() if re.search(_FIRST_LAYER[name], key)), None)
    channels = 1 if first is not None and first.shape[1:2] == (1,) else 3
    batch_norm = any(key.endswith("running_mean") for key in state)
    if name == "lenet":
        return Built(name, LeNet(channels, regularised=batch_norm))
    return Built(name, ResNet20(channels, norm="batch" if batch_norm else "group"))


def from_torchvision(source: str, stored: Weights | None) -> Built:
    """`torchvision:NAME` with its default weights, or built for those of a file."""
    import torchvision  # slow to import

    name, _, option = source.removeprefix("torchvision:").partition(",")
    known = torchvision.models.list_models(torchvision.models)
    if name not in known:
        if name in torchvision.models.list_models():
            raise not_a_classifier(f"torchvision:{name} is for another task")
        raise unknown_name("torchvision classifier", name, known)
    if option and (name not in _AUXILIARY_HEAD or option.lower() not in _TRANSFORM_INPUT):
        raise UnshiftError(f"Unknown option {option!r}; googlenet and inception_v3 take transform_input=true or false.")
    published = stored and _published_as(name, stored.path)
    weights = published or torchvision.models.get_model_weights(name)["DEFAULT"]

    options: dict[str, Any] = {"weights": weights} if stored is None else {}
    if name in _AUXILIARY_HEAD:
        if stored and not published and not option:
            source = _as_recorded(source, stored)
        options["transform_input"] = _TRANSFORM_INPUT.get(source.partition(",")[2].lower(), True)
        if stored:
            has_head = any(_AUXILIARY_HEAD[name] in key.split(".") for key in stored.in_use)
            options |= {"aux_logits": has_head, "init_weights": False}
    if stored and name.startswith("vit_") and (side := _vit_side(name, stored)):
        options["image_size"] = side
    try:
        model = torchvision.models.get_model(name, **options)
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
    size = (options["image_size"],) * 2 if "image_size" in options else None
    return Built(source, model, preprocessing, [weights.meta["categories"]], size=size, published=bool(published))


def _published_as(name: str, path: Path) -> Any:
    """torchvision's weights of which the file is the download, if any. Their name ends in the start of its SHA-256."""
    import torchvision

    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return next((each for each in torchvision.models.get_model_weights(name) if digest[:8] in each.url), None)


def _as_recorded(source: str, stored: Weights) -> str:
    """These two rescale their input if they began as torchvision's weights, which no state dict shows."""
    if stored.record and stored.record.architecture.partition(",")[0] == source:
        return stored.record.architecture
    raise UnshiftError(
        f"{stored.path} does not say whether the model rescales its input; use --model {source},transform_input=true "
        f"if it was fine-tuned from torchvision's weights, or {source},transform_input=false if trained from scratch."
    )


def _vit_side(name: str, stored: Weights) -> int | None:
    """It has a position for each patch of a square, and one for the class token."""
    found = (each for key, each in stored.in_use.items() if key.endswith("encoder.pos_embedding") and each.ndim == 3)
    if (positions := next(found, None)) is None or not positions.numel():
        return None
    return math.isqrt(positions.shape[1] - 1) * int(name.rpartition("_")[2])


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
