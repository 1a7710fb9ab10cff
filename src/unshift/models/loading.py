"""From a built module to a Model that is known to run, with its preprocessing, class names and task settled."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line, is_out_of_memory
from unshift.models.architectures import Built
from unshift.models.model import Model
from unshift.models.task import Task
from unshift.models.task_detection import probe_task


def assemble(built: Built, preprocessing: Preprocessing, classes: Sequence[str] | None, task: str | None) -> Model:
    """`classes` and `task` are the user's, and come before those of `built`."""
    detected, count = _probe(
        built.name, built.module, preprocessing, task or built.task, named=bool(classes or any(built.classes))
    )
    if classes is None:
        classes = next(filter(None, (_fitting(names, detected, count) for names in built.classes)), None)
    elif len(classes) != count:
        has = "one logit, which needs 2 class names (no, then yes)" if detected == "binary" else f"{count:,} outputs"
        given = "1 name was" if len(classes) == 1 else f"{len(classes):,} class names were"
        raise UnshiftError(f"{built.name} has {has}, and {given} given.")
    return Model(
        built.name, built.module, preprocessing, classes, detected, built.config, built.weights_file, built.learnt_from
    )


def count_outputs(model: Model) -> int:
    """The number of classes: the columns of `model.logits`, so two for one logit."""
    return _probe(model.name, model.plain.module, model.preprocessing, model.task)[1]


def noise_images(preprocessing: Preprocessing) -> Tensor:
    """Two images to try a model on, the same each time."""
    shape = (2, *preprocessing.size, preprocessing.channels)
    return preprocessing.normalise(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))


def _probe(
    name: str, module: nn.Module, preprocessing: Preprocessing, task: str | None, named: bool = False
) -> tuple[Task, int]:
    shape = (preprocessing.channels, *preprocessing.size)
    try:
        return probe_task(module, noise_images(preprocessing), task, named=named)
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
