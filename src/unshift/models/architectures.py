"""Models that are built from a name: our own two, torchvision's, and the user's factory."""

import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import torchvision
from torch import Tensor, nn

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line, unknown_name
from unshift.models.lenet import LeNet
from unshift.models.resnet20 import ResNet20

BUILT_IN = ("lenet", "resnet20")


@dataclass(frozen=True)
class Built:
    """A model, and as much as its source says about using it."""

    model: nn.Module
    preprocessing: Preprocessing | None = None
    labels: Sequence[str] | None = None


def built_in(name: str, state: Mapping[str, Tensor]) -> Built:
    """The variant of LeNet or ResNet-20 that these weights are for."""
    first = state.get("encoder.0.weight" if name == "lenet" else "conv1.weight")
    channels = 1 if first is not None and first.shape[1:2] == (1,) else 3
    batch_norm = any(key.endswith("running_mean") for key in state)
    if name == "lenet":
        return Built(LeNet(channels, regularised=batch_norm))
    return Built(ResNet20(channels, norm="batch" if batch_norm else "group"))


def from_torchvision(name: str, *, pretrained: bool) -> Built:
    known = torchvision.models.list_models(torchvision.models)
    if name not in known:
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
    return Built(model, preprocessing, weights.meta["categories"])


def from_factory(name: str) -> Built:
    """Call `module:factory` without arguments. The module may lie in the current folder."""
    module, _, factory = name.partition(":")
    folder = os.getcwd()
    sys.path.insert(0, folder)
    try:
        model = reduce(getattr, factory.split("."), importlib.import_module(module.removesuffix(".py")))()  # type: ignore[operator]
    except Exception as error:  # the user's own code
        raise UnshiftError(f"Cannot build the model {name} ({type(error).__name__}: {first_line(error)}).") from error
    finally:
        sys.path.remove(folder)
    if not isinstance(model, nn.Module):
        raise UnshiftError(f"{name} must return a torch.nn.Module, not {type(model).__name__}.")
    return Built(model)
