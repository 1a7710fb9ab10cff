"""What tuning makes the corrected model match: the plain model's class scores, or one module's output."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from unshift.devices import gains_from_bfloat16, mixed_precision
from unshift.errors import UnshiftError
from unshift.models.model import module_of, task_of
from unshift.modules import fastest_layout, placement, shadow
from unshift.npc.tuning.examples import is_small
from unshift.sites.activations import is_activation

_TEMPERATURE = 2.0
_ROOT_FLOOR = 0.02  # under this, an image's error counts in proportion
_HARM_OF_A_TURN = 0.25  # features have no accuracy: a cosine of 0.98 counts as half a point


class Objective(ABC):
    """Every tensor has a row for each image. `clean` is the plain model's output on the image before its shift."""

    def __init__(self, plain: nn.Module, example: Tensor) -> None:
        self.plain = plain
        self._dtype = placement(plain)[1]
        example = example.to(self._dtype)

        def tried(images: Tensor) -> Tensor:
            return self._read(plain, images.clone())

        _out_of_place(plain, partial(tried, example))
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            tried(example)
        self.operations = counter.get_total_flops() / len(example)  # for one image
        self._layout = fastest_layout(tried, example)
        self._large = not is_small(example.shape[2:])
        self._bfloat16 = self._large and self._dtype == torch.float32 and gains_from_bfloat16(tried, example)

    def run(self, call: Callable[[Tensor], Any], images: Tensor) -> Tensor:
        """The output of `plain` or of a corrected copy of it, in the layout and the precision that are fastest."""
        with mixed_precision(images.device, self._bfloat16):
            return self._read(call, images.to(self._dtype, copy=True, memory_format=self._layout))

    @torch.no_grad()
    def of_plain(self, batches: Iterable[Tensor]) -> Tensor:
        return torch.cat([self.run(self.plain, batch) for batch in batches])

    def loss(self, outputs: Tensor, clean: Tensor, variance: Tensor) -> Tensor:
        """On photos each image's error counts by its root, so that hopeless ones do not drown out the nearly clean."""
        if not self._large:
            return self._error(outputs, clean, variance)
        errors = [self._error(*pair, variance) for pair in zip(outputs.split(1), clean.split(1), strict=True)]
        return 2 * (torch.stack(errors) + _ROOT_FLOOR).sqrt().mean()

    @abstractmethod
    def _read(self, call: Callable[[Tensor], Any], images: Tensor) -> Tensor: ...

    @abstractmethod
    def variance(self, clean: Tensor) -> Tensor:
        """Between images, by which the squared error is scaled."""

    @abstractmethod
    def _error(self, outputs: Tensor, clean: Tensor, variance: Tensor) -> Tensor: ...

    @abstractmethod
    def agreement(self, outputs: Tensor, clean: Tensor) -> Tensor:
        """For each image, from 0 to 1."""

    @abstractmethod
    def harm(self, outputs: Tensor, clean: Tensor) -> Tensor:
        """For each image, the accuracy that is likely lost."""


class Scores(Objective):
    def __init__(self, model: nn.Module, example: Tensor) -> None:
        try:
            self.task = task_of(model, example)
        except UnshiftError as error:
            raise UnshiftError(
                f"{error} To tune another kind of model, pass features= with the name of a module whose output is to "
                "be matched, such as its backbone."
            ) from error
        super().__init__(shadow(module_of(model)), example)

    def _read(self, call: Callable[[Tensor], Any], images: Tensor) -> Tensor:
        return self.task.logits(call(images))

    def variance(self, clean: Tensor) -> Tensor:
        return self.task.centred(clean).var(0).mean() + 1e-12

    def _error(self, outputs: Tensor, clean: Tensor, variance: Tensor) -> Tensor:
        """Distillation's divergence, and the logits' squared error, which still speaks where the model is certain."""
        divergence = _TEMPERATURE * self.task.divergence(outputs / _TEMPERATURE, clean / _TEMPERATURE)
        return divergence + self.task.centred(outputs - clean).square().mean() / variance

    def agreement(self, outputs: Tensor, clean: Tensor) -> Tensor:
        return (self.task.choices(outputs).argmax(2) == self.task.choices(clean).argmax(2)).float().mean(1)

    def harm(self, outputs: Tensor, clean: Tensor) -> Tensor:
        """If the plain model's confidences are right."""
        beliefs, answers = self.task.distributions(clean), self.task.choices(outputs).argmax(2, keepdim=True)
        return (beliefs.amax(2) - beliefs.gather(2, answers)[..., 0]).mean(1)


class Features(Objective):
    """The model stops after the module's first call, so what follows costs nothing."""

    def __init__(self, model: nn.Module, example: Tensor, name: str) -> None:
        plain, self.name = shadow(module_of(model)), name
        modules = dict(plain.named_modules(remove_duplicate=False))
        if name not in modules:
            endings = [known for known in modules if known.endswith(f".{name}")]
            nearest = endings[:3] or get_close_matches(str(name), list(filter(None, modules)), n=3, cutoff=0)
            raise UnshiftError(f"The model has no module {name!r}; the nearest names are {', '.join(nearest)}.")
        modules[name].register_forward_hook(_stop)
        super().__init__(plain, example)

    def _read(self, call: Callable[[Tensor], Any], images: Tensor) -> Tensor:
        try:
            call(images)
        except _Reached as reached:
            leaves = [each for each in tree_leaves(reached.args[0]) if isinstance(each, Tensor)]
        else:
            raise UnshiftError(f"The model never calls its module {self.name}; name one inside it, or around it.")
        rows = [each for each in leaves if each.is_floating_point() and each.shape[:1] == images.shape[:1]]
        if not rows:
            raise UnshiftError(f"The module {self.name} returns no float tensor with a row for each image.")
        return torch.cat([each.reshape(len(images), -1).float() for each in rows], 1)

    def variance(self, clean: Tensor) -> Tensor:
        return clean.var(0).mean() + 1e-12

    def _error(self, outputs: Tensor, clean: Tensor, variance: Tensor) -> Tensor:
        """The squared error at the clean output's length. Without that, a correction would gain by damping it all."""
        lengths = clean.norm(dim=1, keepdim=True) / outputs.norm(dim=1, keepdim=True).clamp_min(1e-12)
        return ((outputs * lengths - clean).square().mean() + 0.25 * (outputs - clean).square().mean()) / variance

    def agreement(self, outputs: Tensor, clean: Tensor) -> Tensor:
        return cosine_similarity(outputs, clean).clamp(0, 1)

    def harm(self, outputs: Tensor, clean: Tensor) -> Tensor:
        return _HARM_OF_A_TURN * (1 - self.agreement(outputs, clean))


@torch.no_grad()
def _out_of_place(model: nn.Module, run: Callable[[], Tensor]) -> None:
    """Backward through a corrected in-place activation takes several copies. Only a few models rely on one."""
    before, layers = run(), [each for each in model.modules() if is_activation(each) and vars(each).get("inplace")]
    for inplace in (False, True):
        for layer in layers:
            vars(layer)["inplace"] = inplace
        if torch.allclose(run(), before):
            return


class _Reached(Exception):
    """Carries a module's output past the rest of the model."""


def _stop(module: nn.Module, inputs: Any, output: Any) -> None:
    raise _Reached(output)
