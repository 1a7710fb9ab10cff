"""Pooled BatchNorm: the model with the statistics of the whole target (AdaBN, Li et al. 2016)."""

import math

import torch

from unshift.adaptation.domains import Domain
from unshift.adaptation.network import Network, own_copy
from unshift.adaptation.student import batch_norms
from unshift.modules import placement

_BATCH_SIZE = 32
_MOST_IMAGES = 256


@torch.no_grad()
def pool_batch_norm(network: Network, target: Domain) -> Network:
    pooled = own_copy(network)
    layers = batch_norms(pooled)
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.reset_running_stats()
        layer.train().momentum = None  # a plain mean over the batches
    sample = torch.randperm(len(target))[:_MOST_IMAGES]
    for chosen in sample.tensor_split(math.ceil(len(sample) / _BATCH_SIZE)):
        pooled(target.inputs(chosen, placement(pooled)[0]))
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.momentum = momentum
    return pooled.eval()
