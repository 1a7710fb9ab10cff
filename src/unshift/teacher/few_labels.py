"""Extending true labels to other images: a few of the same folder, or those of the source."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot

from unshift.teacher.neighbours import group_means, join

_COMPONENTS = 64
_RIDGE = 0.3
_SHARPNESS = 10  # from regression scores to logits
_REGRESSION_WEIGHTS = (0.25, 0.5, 1.0)  # or a few labels would outvote a teacher that knows better
_MODEL_WEIGHTS = (0.1, 0.25, 0.5, 1.0, 2.0)
_OPINION_WEIGHTS = (0.0, 0.5, 1.0, 1.5)


def regress(vectors: Tensor, known: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Logits by ridge regression. Those of a `known` image leave its own label out, so they can be scored."""
    # Half whitened: the strongest directions are often lighting or background.
    variances, axes = torch.linalg.eigh(vectors.T @ vectors)
    kept = min(_COMPONENTS, len(vectors) - 1)
    vectors = normalize(vectors @ axes[:, -kept:] / variances[-kept:].clamp_min(1e-6) ** 0.25, dim=1)
    seen, wanted = vectors[known], one_hot(labels, classes) - 1 / classes
    solution = torch.linalg.solve(seen.T @ seen + _RIDGE * torch.eye(seen.shape[1]), seen.T)
    scores = vectors @ (solution @ wanted)
    leverage = (seen * solution.T).sum(1, keepdim=True)
    scores[known] = (scores[known] - leverage * wanted) / (1 - leverage)
    return _SHARPNESS * scores


def from_examples(examples: Sequence[Tensor], labels: Tensor, embeddings: Sequence[Tensor]) -> Tensor:
    """Logits by ridge regression on another domain's images and one-hot labels, with one tensor for each encoder."""
    pairs = zip(examples, embeddings, strict=True)
    seen, asked = join([torch.cat(pair) for pair in pairs]).split([len(labels), len(embeddings[0])])
    centre = seen.mean(0)
    seen, asked = normalize(seen - centre, dim=1), normalize(asked - asked.mean(0) / 2 - centre / 2, dim=1)
    weights = torch.linalg.solve(seen.T @ seen + torch.eye(seen.shape[1]), seen.T @ (labels - labels.mean(0)))
    return _SHARPNESS * asked @ weights


def blend(regressed: Tensor, answers: Tensor, opinions: Sequence[Tensor], known: Tensor, labels: Tensor) -> Tensor:
    """The sum of all logits. Each weight is its posterior mean, given how well it explains the labels."""
    voices, every_class = torch.stack([regressed, answers, *opinions], 2), len(labels.unique()) == answers.shape[1]
    if every_class:
        # A shift favours some classes. The folder's mean would take a common class for a favoured one; this does not.
        voices[..., 1:] -= group_means(voices[known], labels).mean(0)[:, 1:]
    grid = torch.tensor(list(product(_REGRESSION_WEIGHTS, _MODEL_WEIGHTS, *[_OPINION_WEIGHTS] * len(opinions))))
    losses = [cross_entropy(voices[known] @ weights / 2, labels, reduction="sum") for weights in grid]
    weights = torch.stack(losses).neg().softmax(0) @ grid
    if not every_class:  # the labels cannot speak for a class that they lack
        weights[1].clamp_(min=0.5)
    return voices @ weights
