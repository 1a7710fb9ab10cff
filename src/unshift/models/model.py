"""A module together with what it takes to use it."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from unshift.data.loading import load_batches
from unshift.data.preprocessing import Preprocessing
from unshift.data.sources import ImageSources, open_images
from unshift.files import PathLike
from unshift.models.parametrisations import computed_weights
from unshift.models.sealed import require_weights
from unshift.models.task import Task
from unshift.models.task_detection import probe_task
from unshift.models.weights import WeightsRecord, write_weights
from unshift.modules import placement, shadow

_FIELDS = ("name", "module", "preprocessing", "classes", "task", "config", "weights_file", "learnt_from")


class Model(nn.Module):
    """A module with its preprocessing, class names and task. `unshift.load` makes one; call it as its `.module`.

    Attributes:
        module: The network, with its correction if the model has a calibration.
        classes: The name of each class, or None if nothing names them. A binary model has two: no, then yes.
        task: "multiclass", "binary", "multilabel" or "none". It also turns logits into probabilities and decisions.
        preprocessing: How an image becomes the module's input.
        name: The architecture, as `load` takes it; for a folder or a module, its own name.
        learnt_from: The hex digests of the pictures that `adapt` trained it on, which are no evidence for it.

    Example:
        >>> model = unshift.load("timm/resnet18.a1_in1k")
        >>> logits = model(model.preprocess(["cat.jpg", "dog.jpg"]))
    """

    def __init__(
        self,
        name: str,
        module: nn.Module,
        preprocessing: Preprocessing,
        classes: Sequence[str] | None = None,
        task: Task | None = None,
        config: dict[str, Any] | None = None,
        weights_file: str | None = None,
        learnt_from: Iterable[str] = (),
    ) -> None:
        super().__init__()
        self.name = name
        self.module = module
        self.preprocessing = preprocessing
        self.classes = None if classes is None else list(classes)
        self.task = task or Task()
        self.config = config  # the config.json that builds a timm or transformers module
        self.weights_file = weights_file  # its name alone
        self.learnt_from = frozenset(learnt_from)
        self.training = module.training

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @property
    def plain(self) -> "Model":
        """The model without its correction, if it has one."""
        return self

    @property
    def title(self) -> str:
        """For reports: the architecture, and the file that its weights came from. It holds no path."""
        return f"{self.name} ({file})" if (file := self.plain.weights_file) else self.name

    def preprocess(self, images: ImageSources) -> Tensor:
        """A list of PIL images or paths as the batch that the model takes, in their order and on its device."""
        batches = load_batches(open_images(images), self.preprocessing, 64)
        return torch.cat([batch.inputs for batch in batches]).to(*placement(self.module))

    def logits(self, inputs: Tensor) -> Tensor:
        """(images, classes) logits for a batch from any device, which is left as it is."""
        return self.task.logits(self.module(inputs.to(*placement(self.module), copy=True)))

    def save(self, path: PathLike) -> None:
        """Write the plain model as one safetensors file, with its preprocessing, class names and task.

        `load(path)` opens it anywhere. For a module of your own, which no file may build, use
        `load(module, weights=path)`.
        """
        plain = self.plain
        require_weights(plain.module, "Saving")
        record = WeightsRecord(
            architecture=plain.name,
            preprocessing=plain.preprocessing,
            labels=plain.classes,
            task=str(plain.task),  # type: ignore[arg-type]
            config=plain.config,
            learnt_from=sorted(plain.learnt_from),
        )
        write_weights(path, plain.module.state_dict(), computed_weights(plain.module), record)

    def replace(self, **changes: Any) -> "Model":
        """A plain model that differs in these arguments of the constructor, and shares the rest."""
        return Model(**{name: getattr(self.plain, name) for name in _FIELDS} | changes)


def module_of(model: nn.Module) -> nn.Module:
    """The user's own module. Methods work on it, so that the names of sites and weights gain no prefix."""
    module = model.plain.module if isinstance(model, Model) else model
    require_weights(module)
    return module


def task_of(model: nn.Module, images: Tensor) -> Task:
    """A Model's task, or the one that a bare module shows on this batch. One that is no classifier is refused."""
    if not isinstance(model, Model):
        return probe_task(shadow(model), images)[0]
    model.task.require_classifier()
    return model.task
