"""From a built module to a Model that is known to run, with its preprocessing, class names and task settled."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line, is_out_of_memory
from unshift.models.architectures import Built
from unshift.models.model import Model
from unshift.models.task import Task
from unshift.models.task_detection import probe_task
from unshift.modules import placement


def assemble(built: Built, preprocessing: Preprocessing, classes: Sequence[str] | None, task: str | None) -> Model:
    """`classes` and `task` are the user's, and come before those of `built`."""
    if (task or built.task) == "none":
        if classes is not None:
            raise UnshiftError("A model with the task none has no classes; leave out one of the two.")
        with _explained(built.name, preprocessing), torch.no_grad():
            built.module(noise_images(preprocessing).to(*placement(built.module)))
        return _model(built, preprocessing, None, Task("none"))
    counts = {len(names) for names in ([classes] if classes else built.classes) if names}
    with _explained(built.name, preprocessing):
        detected, count = probe_task(built.module, noise_images(preprocessing), task or built.task, counts=counts)
    if classes is None:
        classes = next(filter(None, (_fitting(names, detected, count) for names in built.classes)), None)
    elif len(classes) != count:
        has = "one logit, which needs 2 class names (no, then yes)" if detected == "binary" else f"{count:,} outputs"
        given = "1 name was" if len(classes) == 1 else f"{len(classes):,} class names were"
        raise UnshiftError(f"{built.name} has {has}, and {given} given.")
    return _model(built, preprocessing, classes, detected)


def _model(built: Built, preprocessing: Preprocessing, classes: Sequence[str] | None, task: Task) -> Model:
    return Model(
        built.name, built.module, preprocessing, classes, task, built.config, built.weights_file, built.learnt_from
    )


def count_outputs(model: Model) -> int:
    """The number of classes: the columns of `model.logits`, so two for one logit."""
    with _explained(model.name, model.preprocessing):
        return probe_task(model.plain.module, noise_images(model.preprocessing), model.task)[1]


def noise_images(preprocessing: Preprocessing) -> Tensor:
    """Two images to try a model on, the same each time."""
    shape = (2, *preprocessing.size, preprocessing.channels)
    return preprocessing.normalise(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))


@contextmanager
def _explained(name: str, preprocessing: Preprocessing) -> Iterator[None]:
    shape = (preprocessing.channels, *preprocessing.size)
    try:
        yield
    except UnshiftError:
        raise
    except Exception as error:  # the user's own model
        if is_out_of_memory(error):
            raise
        raise UnshiftError(
            f"{name} cannot take an image of shape {shape}; check --size and --mean, and that any "
            f"calibration is for this model ({first_line(error)})."
        ) from error


def _fitting(names: Sequence[str], task: Task, count: int) -> Sequence[str] | None:
    if task == "binary" and len(names) == 1:
        return [f"not {names[0]}", names[0]]
    return names if len(names) == count else None
