"""Pooled BatchNorm: the model with a folder's own statistics (AdaBN, Li et al. 2016)."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from unshift.evidence.domain import Domain
from unshift.models.network import Network, own_copy
from unshift.modules import placement

_BATCH_SIZE = 32
_MOST_IMAGES = 128


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm) and layer.track_running_stats]


@torch.no_grad()
def pool_batch_norm(network: Network, domain: Domain) -> Network:
    """A copy with the statistics of these images."""
    pooled, device = own_copy(network), placement(network)[0]
    layers, count = batch_norms(pooled), min(_MOST_IMAGES, len(domain))
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.reset_running_stats()
        layer.train().momentum = None  # a plain mean over the batches
    for rows in torch.randperm(len(domain))[:count].tensor_split(math.ceil(count / _BATCH_SIZE)):
        pooled(domain.inputs(rows, device))
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.momentum = momentum
    return pooled.eval()


def early_layers_of(pooled: Network, plain: Network) -> Network:
    """A copy with the pooled statistics in the first half of its layers, which tell more of style than of class."""
    mixed = own_copy(plain)
    pairs = list(_pairs(mixed, pooled))
    for layer, other in pairs[: (len(pairs) + 1) // 2]:
        layer.load_state_dict(other.state_dict())
    return mixed


def statistics_moves(pooled: Network, plain: Network) -> Tensor:
    """For each layer, how far pooling moved its channels' deviations: the mean size of their log ratios."""
    moves = []
    for layers in _pairs(pooled, plain):
        after, before = (layer.state_dict()["running_var"] + layer.eps for layer in layers)
        moves.append((after / before).log().abs().mean().item() / 2)
    return torch.tensor(moves)


def _pairs(one: Network, other: Network) -> Iterable[tuple[_BatchNorm, _BatchNorm]]:
    return zip(batch_norms(one), batch_norms(other), strict=True)
