"""The graph that joins each target image to those most like it. Neighbours mostly share a class, whatever the mix."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool1d, adaptive_avg_pool2d, embedding_bag, normalize

from unshift.evidence.rules import RULES

_THUMBNAIL = 14
_MOST_FEATURES = 4096
_ROWS_AT_ONCE = 4096


def directions(features: Tensor) -> Tensor:
    """Centred unit vectors, so that a product of two is their correlation."""
    return normalize(features - features.mean(0), dim=1)


def narrowed(features: Tensor) -> Tensor:
    """Averaged down, if there are so many that a square matrix of them would not fit in memory."""
    return adaptive_avg_pool1d(features, _MOST_FEATURES) if features.shape[1] > _MOST_FEATURES else features


def thumbnails(images: Tensor, eps: float = 1e-12) -> Tensor:
    """What the images look like to no model at all, without their brightness and contrast."""
    small = adaptive_avg_pool2d(images, (min(_THUMBNAIL, images.shape[2]), min(_THUMBNAIL, images.shape[3]))).flatten(1)
    return normalize(small - small.mean(1, keepdim=True), dim=1, eps=eps)


def nearest(vectors: Tensor, count: int) -> Tensor:
    """The indices of each vector's nearest others: `count` of them, or fewer in a small set."""
    found = []
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        similarity = vectors[start : start + _ROWS_AT_ONCE] @ vectors.T
        similarity.diagonal(start).fill_(-torch.inf)
        found.append(similarity.topk(max(1, min(count, len(vectors) // 16))).indices)
    return torch.cat(found)


def class_shares(predictions: Tensor, classes: int) -> Tensor:
    return torch.bincount(predictions.flatten(), minlength=classes) / predictions.numel()


def surest_of_each_class(confidence: Tensor, labels: Tensor, share: float) -> Tensor:
    """The indices of the surest `share` of every class, so that easy classes do not crowd out hard ones."""
    order = confidence.argsort(descending=True, stable=True)
    order = order[labels[order].argsort(stable=True)]
    counts, ordered = torch.bincount(labels), labels[order]
    rank = torch.arange(len(order), device=order.device) - (counts.cumsum(0) - counts)[ordered]
    return order[rank < share * counts[ordered]]


def agreement(predictions: Tensor, neighbours: Tensor, classes: int) -> float:
    """Cohen's kappa between an image's class and its neighbours': 1 if they always agree, 0 if only by chance."""
    return kappa(predictions[:, None], predictions[neighbours], classes)


def kappa(one: Tensor, other: Tensor, classes: int) -> float:
    observed = (one == other).float().mean()
    chance = class_shares(one, classes) @ class_shares(other, classes)
    return ((observed - chance) / (1 - chance).clamp_min(1e-6)).item()


def propagate(probabilities: Tensor, neighbours: Tensor, *, trust: float = 0.8, passes: int = 10) -> Tensor:
    """Label propagation (Zhou et al. 2004): each image takes the share `trust` of its opinion from its neighbours."""
    own = torch.arange(len(neighbours), device=neighbours.device)
    # A link that is not returned often crosses from one class to another.
    weights = (neighbours[neighbours] == own[:, None, None]).any(2) + 0.1
    weights, opinion = normalize(weights, p=1, dim=1).to(probabilities.dtype), probabilities
    for _ in range(passes):
        opinion = torch.lerp(
            probabilities, embedding_bag(neighbours, opinion, mode="sum", per_sample_weights=weights), trust
        )
    return opinion


def join(embeddings: Sequence[Tensor]) -> Tensor:
    """One unit vector an image, in which each encoder counts the same."""
    return normalize(torch.cat([directions(narrowed(each)) for each in embeddings], 1), dim=1)


def group_duplicates(vectors: Tensor, thumbnails: Tensor) -> Tensor:
    """A group number for each image. Near-duplicates, such as a video's frames, join the first of them.

    A teacher may embed a whole class at one point, so the images' `thumbnails` must be alike too.
    """
    groups = torch.full((len(vectors),), -1)
    for start in range(0, len(vectors), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        similar = vectors[rows] @ vectors.T >= RULES.duplicate_features
        similar &= thumbnails[rows] @ thumbnails.T >= RULES.duplicate_thumbnails
        for index, alike in enumerate(similar, start):
            if groups[index] < 0:
                groups[alike & (groups < 0)] = groups[index] = index
    return groups.unique(return_inverse=True)[1]


def group_means(values: Tensor, groups: Tensor) -> Tensor:
    counts = torch.bincount(groups)
    sums = values.new_zeros(len(counts), *values.shape[1:]).index_add_(0, groups, values)
    return sums / counts.view(-1, *[1] * (values.ndim - 1))


class Graph:
    """Each image's nearest others. Near-duplicates would vouch for each other, so each group of them is one node."""

    def __init__(self, vectors: Tensor, groups: Tensor) -> None:
        self.groups = groups
        self.neighbours = nearest(normalize(group_means(vectors, groups), dim=1), RULES.neighbours)

    def __len__(self) -> int:
        return len(self.neighbours)

    def coherence(self, scores: Tensor) -> float:
        """How far neighbours get the same class from these (images, classes) scores, above chance."""
        return agreement(group_means(scores, self.groups).argmax(1), self.neighbours, scores.shape[1])

    def spread(self, values: Tensor, trust: float) -> Tensor:
        return propagate(group_means(values, self.groups), self.neighbours, trust=trust, passes=20)[self.groups]
