"""Tent: Wang et al., "Tent: fully test-time adaptation by entropy minimization", 2021."""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn, optim
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_leaves, tree_map_only

from unshift.baselines.errors import NotApplicableError
from unshift.models.task import scores_of
from unshift.modules import shadow

MakeOptimizer = Callable[[list[nn.Parameter]], optim.Optimizer]

IMAGENET_OPTIMIZER: MakeOptimizer = partial(optim.SGD, lr=2.5e-4, momentum=0.9)
CIFAR_OPTIMIZER: MakeOptimizer = partial(optim.Adam, lr=1e-3)

_NORMS = (_BatchNorm, nn.GroupNorm, nn.LayerNorm)
_WATCHED_PREDICTIONS = 128
_COLLAPSED_SHARE = 0.9


class CollapseWarning(UserWarning):
    """Tent gives nearly every image the same class."""


class Tent(nn.Module):
    """Lower the entropy of each batch's predictions by one step on the normalisation layers' scales and shifts.

    A call returns the output from before its step, and the step is kept for later calls until `reset()`. So use one
    Tent for one stream, from one thread. `optimizer` builds the optimiser from a list of parameters; the default is
    the paper's for ImageNet. An image that is not finite is left out of the batch, and gets an output of NaN.
    """

    @torch.inference_mode(False)
    def __init__(self, model: nn.Module, *, optimizer: MakeOptimizer = IMAGENET_OPTIMIZER) -> None:
        super().__init__()
        self.model = copy.deepcopy(shadow(model))
        norms = [layer for layer in self.model.modules() if isinstance(layer, _NORMS)]
        self.adapted = list(dict.fromkeys(weight for layer in norms for weight in layer.parameters(recurse=False)))
        if not self.adapted:
            raise NotApplicableError("Tent needs BatchNorm, GroupNorm or LayerNorm weights, and this model has none.")
        for layer in norms:
            if isinstance(layer, _BatchNorm):
                layer.track_running_stats = False
                layer.register_forward_pre_hook(_use_batch_statistics)
        self._initial = [weight.requires_grad_().detach().clone() for weight in self.adapted]
        self._make_optimizer = optimizer
        self.eval().reset()

    @torch.inference_mode(False)
    def reset(self) -> None:
        """Forget every step taken."""
        for weight, initial in zip(self.adapted, self._initial, strict=True):
            weight.detach().copy_(initial)
        self.optimizer = self._make_optimizer(self.adapted)
        self.recent = torch.full((_WATCHED_PREDICTIONS,), -1)  # the latest predicted classes

    @torch.inference_mode(False)
    @torch.enable_grad()
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        images = next(leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor) and leaf.ndim > 1)
        finite = images.isfinite().flatten(1).all(1)
        if not finite.any():
            with torch.no_grad():
                return self.model(*args, **kwargs)
        # Indexing also copies, and autograd cannot use a tensor that was made in inference mode.
        args, kwargs = tree_map_only(Tensor, partial(_rows, kept=finite), (args, kwargs))

        output = self.model(*args, **kwargs)
        logits = scores_of(output).float()
        entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1).mean()
        entropy.backward()
        if nn.utils.get_total_norm([weight.grad for weight in self.adapted if weight.grad is not None]).isfinite():
            self.optimizer.step()
        self.optimizer.zero_grad()

        self._watch(logits.argmax(1).cpu())
        return tree_map_only(Tensor, partial(_restore_rows, kept=finite), output)

    @property
    def collapsed(self) -> bool:
        """Whether one class has nearly all of the latest predictions."""
        commonest = self.recent.mode().values
        return bool(commonest >= 0 and (self.recent == commonest).float().mean() >= _COLLAPSED_SHARE)

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode, so that dropout stays off."""
        return super().train(False)

    def _watch(self, predicted: Tensor) -> None:
        already = self.collapsed
        self.recent.copy_(torch.cat([self.recent, predicted])[-_WATCHED_PREDICTIONS:])
        if self.collapsed and not already:
            message = (
                f"Tent's predictions have collapsed: nearly all of the last {_WATCHED_PREDICTIONS} are class "
                f"{int(self.recent.mode().values)}. Unless the images are, reset() and use larger, mixed batches."
            )
            warnings.warn(message, CollapseWarning, stacklevel=2)


def _use_batch_statistics(layer: Any, args: tuple[Tensor, ...]) -> None:
    # A single value a channel has no variance, so then the stored statistics serve.
    layer.training = args[0].numel() > layer.num_features


def _rows(tensor: Tensor, kept: Tensor) -> Tensor:
    return tensor.detach()[kept] if tensor.shape[:1] == kept.shape else tensor.detach().clone()


def _restore_rows(tensor: Tensor, kept: Tensor) -> Tensor:
    if kept.all() or tensor.shape[:1] != (int(kept.sum()),) or not tensor.is_floating_point():
        return tensor.detach()
    return tensor.new_full((len(kept), *tensor.shape[1:]), torch.nan).index_put((kept,), tensor.detach())
