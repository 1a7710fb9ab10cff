"""`load`: a Model, with or without its calibration."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import nn

from unshift.devices import resolve_device
from unshift.errors import UnshiftError
from unshift.files import PathLike
from unshift.models.classes import Classes, read_classes
from unshift.models.input_settings import Given, settle_preprocessing
from unshift.models.loading import assemble
from unshift.models.model import Model
from unshift.models.sources import build
from unshift.npc import ready
from unshift.npc.calibrated import CalibratedModel
from unshift.npc.calibration import Calibration
from unshift.npc.corrected import for_model
from unshift.npc.fingerprint import fingerprint, same_values


def load(
    source: PathLike | nn.Module,
    *,
    weights: PathLike | None = None,
    classes: Classes | None = None,
    size: int | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    task: str | None = None,
    calibration: Calibration | PathLike | None = None,
    resize: int | Sequence[int] | None = None,
    pixel_max: float | None = None,
    device: str | torch.device | None = None,
) -> Model:
    """A model in eval mode, with its preprocessing, class names and task.

    What is not given comes from the calibration, else from the weights' file, else from the architecture.

    Args:
        source: A Hugging Face id (`NAME` or `NAME@REVISION`) or folder, `torchvision:NAME`, `module:factory`, `lenet`,
            `resnet20`, a weights file that names its architecture, or an `nn.Module`, which is copied. An `.onnx`
            file, `torchscript:FILE` or a TorchScript module gives a model that can only be run.
        weights: A safetensors file or a PyTorch checkpoint. Nothing in it can run code.
        classes: The names in the order of the outputs: a list, a mapping such as `class_to_idx`, a text or JSON file,
            or the folder of class folders that the model was trained on.
        size: The model's input, as one side or as (height, width).
        mean: What is subtracted from pixels in 0..1: one number, or one for each channel.
        std: What they are then divided by.
        task: "multiclass", "binary" or "multilabel", which only logits for several labels an image need; or "none" for
            a model that is no classifier, such as a regressor, a detector or an embedding model.
        calibration: A `Calibration`, its file, "ready" for the one that ships for these weights, or "auto" for that
            one if there is one. The model then corrects each image with NP-C. Without it, the model is plain.
        resize: As in torchvision's `Resize`, before the centre's crop to `size`: the short side, or (height, width).
        pixel_max: The value of white in deep images that declare none, such as 4095 for 12 bits.
        device: Where the model runs. By default a module stays where it is, and any other model is on the CPU.

    Returns:
        A `Model`, which every other function takes.

    Example:
        >>> model = unshift.load("timm/resnet18.a1_in1k", weights="last.ckpt", classes=["cat", "dog"])
        >>> robust = unshift.load("timm/resnet50.a1_in1k", calibration="ready")
    """
    target = None if device is None else resolve_device(str(device))
    names = None if classes is None else read_classes(classes)
    wants_ready = calibration in ("ready", "auto")
    found = None if wants_ready else _opened(calibration)
    given, recorded = Given(size, resize, mean, std, pixel_max), found.preprocessing if found else None
    built, notes = build(source, weights, given.sides or (recorded.size if recorded else None), task != "none")

    if wants_ready:
        found = _ready_for(built.module)
        if found is None and calibration == "ready":
            raise UnshiftError(
                f"No calibration ships for these weights of {built.name}; make one from clean images with `calibrate`."
            )
        recorded = found.preprocessing if found and (built.preprocessing is None or built.assumed) else None
    if found:
        built = replace(
            built,
            classes=[found.classes or [], *built.classes],
            task=found.task or built.task,
        )

    preprocessing = settle_preprocessing(built, notes, recorded, given)
    if target is not None:
        built.module.to(target)
    model = assemble(built, preprocessing, names, task)
    return CalibratedModel(model, found) if found else model


def _opened(calibration: Calibration | PathLike | None) -> Calibration | None:
    if isinstance(calibration, Calibration | None):
        return calibration
    if not isinstance(calibration, str | os.PathLike):
        raise UnshiftError(
            f'The calibration must be a Calibration, a path or "ready", not {type(calibration).__name__}.'
        )
    return Calibration.load(calibration)


def _ready_for(module: nn.Module) -> Calibration | None:
    """By the weights' values, and not by the model's name: a hub may replace them, and a user may keep a copy."""
    weights = fingerprint(module)
    shipped = map(Calibration.load, sorted(ready.FOLDER.glob("*.safetensors")))
    for each in shipped:
        if same_values(each.origin.weights, weights):
            with suppress(UnshiftError):  # two libraries may hold the same values under other names
                return for_model(module, each)
    return None
