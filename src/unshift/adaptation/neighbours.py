"""The graph that joins each target image to those most like it. Neighbours mostly share a class, whatever the mix."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

_THUMBNAIL = 14


def directions(features: Tensor) -> Tensor:
    """Centred unit vectors, so that a product of two is their correlation."""
    return normalize(features - features.mean(0), dim=1)


def thumbnails(images: Tensor) -> Tensor:
    """What the images look like to no model at all, without their brightness and contrast."""
    small = adaptive_avg_pool2d(images, (min(_THUMBNAIL, images.shape[2]), min(_THUMBNAIL, images.shape[3]))).flatten(1)
    return directions(normalize(small - small.mean(1, keepdim=True), dim=1))


def nearest(vectors: Tensor, count: int) -> Tensor:
    """The indices of each vector's nearest others: `count` of them, or fewer in a small set."""
    similarity = (vectors @ vectors.T).fill_diagonal_(-torch.inf)
    return similarity.topk(max(1, min(count, len(vectors) // 16))).indices


def class_shares(predictions: Tensor, classes: int) -> Tensor:
    return torch.bincount(predictions.flatten(), minlength=classes) / predictions.numel()


def agreement(predictions: Tensor, neighbours: Tensor, classes: int) -> float:
    """Cohen's kappa between an image's class and its neighbours': 1 if they always agree, 0 if only by chance."""
    theirs = predictions[neighbours]
    observed = (predictions[:, None] == theirs).float().mean()
    chance = class_shares(predictions, classes) @ class_shares(theirs, classes)
    return ((observed - chance) / (1 - chance).clamp_min(1e-6)).item()


def propagate(probabilities: Tensor, neighbours: Tensor, *, trust: float = 0.8, passes: int = 10) -> Tensor:
    """Label propagation (Zhou et al. 2004): each image takes the share `trust` of its opinion from its neighbours."""
    own = torch.arange(len(neighbours), device=neighbours.device)
    # A link that is not returned often crosses from one class to another.
    weights = (neighbours[neighbours] == own[:, None, None]).any(2) + 0.1
    weights = normalize(weights, p=1, dim=1)[..., None]
    opinion = probabilities
    for _ in range(passes):
        opinion = torch.lerp(probabilities, (opinion[neighbours] * weights).sum(1), trust)
    return opinion
