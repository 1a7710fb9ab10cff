"""Tent: Wang et al., "Tent: fully test-time adaptation by entropy minimization", 2021."""

import copy
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn, optim
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_leaves, tree_map_only

from unshift.baselines.errors import NotApplicableError
from unshift.baselines.watch import CollapseWarning, CollapseWatch
from unshift.models.model import Model, module_of
from unshift.models.task import Task
from unshift.models.task_detection import probe_task
from unshift.modules import shadow

MakeOptimizer = Callable[[list[nn.Parameter]], optim.Optimizer]

IMAGENET_OPTIMIZER: MakeOptimizer = partial(optim.SGD, lr=2.5e-4, momentum=0.9)
CIFAR_OPTIMIZER: MakeOptimizer = partial(optim.Adam, lr=1e-3)

_NORMS = (_BatchNorm, nn.GroupNorm, nn.LayerNorm)


class Tent(nn.Module):
    """Lower the entropy of each batch's predictions by one step on the normalisation layers' scales and shifts.

    A call returns the output from before its step, and the step is kept for later calls until `reset()`. So use one
    Tent for one stream, from one thread. An image that is not finite is left out of the batch, and gets an output of
    NaN. If the answers crowd into far fewer classes than the model's own, Tent warns and `.collapsed` is true.

    Args:
        model: a module, or a `Model`, whose task then defines the entropy. It is left unchanged.
        optimizer: builds the optimiser from a list of parameters. The default is the paper's for ImageNet.

    Example:
        tent = unshift.Tent(model)
        outputs = [tent(batch) for batch in stream]

    Paper: Wang et al., "Tent: fully test-time adaptation by entropy minimization", ICLR 2021.
    """

    @torch.inference_mode(False)
    def __init__(self, model: nn.Module, *, optimizer: MakeOptimizer = IMAGENET_OPTIMIZER) -> None:
        super().__init__()
        self.model = copy.deepcopy(shadow(module_of(model)))
        self.task = model.task if isinstance(model, Model) else None  # a bare module's is found on its first batch
        self.adapted = _norm_weights(self.model)
        if not self.adapted:
            raise NotApplicableError("Tent needs BatchNorm, GroupNorm or LayerNorm weights, and this model has none.")

        # The model before any step: with its stored statistics, and with each batch's.
        self._references = nn.ModuleList([shadow(self.model)])
        for weight in _norm_weights(self._references[0]):
            weight.data = weight.data.clone()
        if any(isinstance(layer, _BatchNorm) for layer in self.model.modules()):
            self._references.append(_with_batch_statistics(shadow(self._references[0])))

        _with_batch_statistics(self.model)
        for weight in self.adapted:
            weight.requires_grad_()
        self._make_optimizer = optimizer
        self.eval().reset()

    @torch.inference_mode(False)
    def reset(self) -> None:
        """Forget every step taken."""
        for weight, initial in zip(self.adapted, _norm_weights(self._references[0]), strict=True):
            weight.detach().copy_(initial)
        self.optimizer = self._make_optimizer(self.adapted)
        self.watch = CollapseWatch(len(self._references))
        self._warned = False

    @torch.inference_mode(False)
    @torch.enable_grad()
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        images = next(leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor) and leaf.ndim > 1)
        finite = images.isfinite().flatten(1).all(1)
        if not finite.any():
            with torch.no_grad():
                return self.model(*args, **kwargs)

        def run(model: nn.Module) -> Any:
            # Indexing also copies, and autograd cannot use a tensor that was made in inference mode.
            own_args, own_kwargs = tree_map_only(Tensor, partial(_rows, kept=finite), (args, kwargs))
            return model(*own_args, **own_kwargs)

        if self.task is None:
            with suppress(TypeError, ValueError, RuntimeError):  # it may need more than the images
                self.task = probe_task(self._references[0], images[finite])[0]
        task, output = self.task or Task(), run(self.model)
        logits = task.logits(output)
        task.entropy(logits).mean().backward()
        if nn.utils.get_total_norm([weight.grad for weight in self.adapted if weight.grad is not None]).isfinite():
            self.optimizer.step()
        self.optimizer.zero_grad()

        self._watch(task, logits.detach(), run)
        return tree_map_only(Tensor, partial(_restore_rows, kept=finite), output)

    @property
    def collapsed(self) -> bool:
        """Whether the steps have crowded the latest answers into far fewer classes than the model's own."""
        return self.watch.collapsed

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode, so that dropout stays off."""
        return super().train(False)

    def extra_repr(self) -> str:
        return f"one step a batch, {type(self.optimizer).__name__} at {self.optimizer.defaults['lr']:g}"

    @torch.no_grad()
    def _watch(self, task: Task, logits: Tensor, run: Callable[[nn.Module], Any]) -> None:
        self.watch.observe(task, logits, lambda: [task.logits(run(model)) for model in self._references])
        if not self._warned and self.collapsed:
            self._warned = True
            message = (
                f"Tent has collapsed: its latest answers crowd into about {self.watch.spread:.0f} of the "
                "classes, and the model's own do not. Call reset(), and use a lower rate or larger batches."
            )
            warnings.warn(message, CollapseWarning, stacklevel=2)


def _norm_weights(model: nn.Module) -> list[nn.Parameter]:
    norms = [layer for layer in model.modules() if isinstance(layer, _NORMS)]
    return list(dict.fromkeys(weight for layer in norms for weight in layer.parameters(recurse=False)))


def _with_batch_statistics(model: nn.Module) -> nn.Module:
    for layer in model.modules():
        if isinstance(layer, _BatchNorm):
            layer.track_running_stats = False
            layer.register_forward_pre_hook(_use_batch_statistics)
    return model


def _use_batch_statistics(layer: Any, args: tuple[Tensor, ...]) -> None:
    # A single value a channel has no variance, so then the stored statistics serve.
    layer.training = args[0].numel() > layer.num_features


def _rows(tensor: Tensor, kept: Tensor) -> Tensor:
    return tensor.detach()[kept] if tensor.shape[:1] == kept.shape else tensor.detach().clone()


def _restore_rows(tensor: Tensor, kept: Tensor) -> Tensor:
    if kept.all() or tensor.shape[:1] != (int(kept.sum()),) or not tensor.is_floating_point():
        return tensor.detach()
    return tensor.new_full((len(kept), *tensor.shape[1:]), torch.nan).index_put((kept,), tensor.detach())
