"""`load`: a Model, with or without its calibration."""

from collections.abc import Sequence

import torch
from torch import nn

from unshift.devices import resolve_device
from unshift.errors import UnshiftError
from unshift.files import PathLike
from unshift.models.classes import read_classes
from unshift.models.loading import load_classifier
from unshift.models.model import Model
from unshift.models.task import Task
from unshift.npc.calibrated import CalibratedModel
from unshift.npc.calibration import Calibration
from unshift.npc.ready import ready_calibration


def load(
    source: PathLike | nn.Module,
    *,
    weights: PathLike | None = None,
    classes: Sequence[str] | PathLike | None = None,
    size: int | tuple[int, int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    task: str | None = None,
    calibration: Calibration | PathLike | None = None,
    pixel_max: float | None = None,
    device: str | torch.device | None = None,
) -> Model:
    """A Model, with or without its calibration."""
    if calibration in ("ready", "auto"):
        found = ready_calibration(str(source)) if weights is None and isinstance(source, str) else None
    else:
        found = calibration if isinstance(calibration, Calibration | None) else Calibration.load(calibration)
    model = load_classifier(
        source,
        weights,
        mean=[mean] if isinstance(mean, int | float) else mean,
        std=[std] if isinstance(std, int | float) else std,
        size=(size, size) if isinstance(size, int) else size,
        recorded=found and found.preprocessing,
    )
    if found is None and calibration == "ready":
        raise UnshiftError(f"No calibration ships for {model.name}; make one from clean images with `calibrate`.")
    names = read_classes(classes) if classes is not None else model.classes or getattr(found, "classes", None)
    kind = task or getattr(found, "task", None)
    model = model.replace(classes=names, task=Task(kind) if kind else model.task)
    if pixel_max is not None:
        model.preprocessing = model.preprocessing.model_copy(update={"pixel_max": pixel_max})
    if device is not None:
        model.to(resolve_device(str(device)))
    return CalibratedModel(model, found) if found else model
