"""A module together with what it takes to use it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn

from unshift.data.images import read_image
from unshift.data.preprocessing import Preprocessing
from unshift.files import PathLike
from unshift.models.task import Task, detect_task
from unshift.modules import placement, shadow


class Model(nn.Module):
    """A module with its preprocessing, class names and task. `unshift.load` makes one; call it as its `.module`."""

    def __init__(
        self,
        name: str,
        module: nn.Module,
        preprocessing: Preprocessing,
        classes: Sequence[str] | None = None,
        task: Task | None = None,
    ) -> None:
        super().__init__()
        self.name = name  # as `--model` takes it
        self.module = module
        self.preprocessing = preprocessing
        self.classes = None if classes is None else list(classes)
        self.task = task or Task()
        self.training = module.training

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @property
    def plain(self) -> "Model":
        """The model without its correction, if it has one."""
        return self

    def preprocess(self, images: Sequence[Image.Image | PathLike]) -> Tensor:
        """A list of PIL images or paths as the batch that the model takes, on its device."""
        pixels = [np.array(one.convert("RGB")) if isinstance(one, Image.Image) else read_image(one) for one in images]
        batch = self.preprocessing.normalise(np.stack([self.preprocessing.fit(one) for one in pixels]))
        return batch.to(*placement(self.module))

    def save(self, path: PathLike) -> None:
        """Write the plain model as one safetensors file, with its preprocessing, class names and task."""
        from unshift.models.weights import save_classifier

        save_classifier(self.plain, path)

    def logits(self, inputs: Tensor) -> Tensor:
        """(images, classes) logits for a batch from any device, which is left as it is."""
        return self.task.logits(self.module(inputs.to(*placement(self.module), copy=True)))

    def replace(self, **changes: Any) -> "Model":
        """A plain model that differs in these arguments of the constructor, and shares the rest."""
        own = {name: getattr(self.plain, name) for name in ("name", "module", "preprocessing", "classes", "task")}
        return Model(**own | changes)


def module_of(model: nn.Module) -> nn.Module:
    """The user's own module. Methods work on it, so that the names of sites and weights gain no prefix."""
    return model.plain.module if isinstance(model, Model) else model


def task_of(model: nn.Module, images: Tensor) -> Task:
    """A Model's task, or the one that a bare module shows on this batch."""
    return model.task if isinstance(model, Model) else detect_task(shadow(model), images)
