"""Two-sample tests. Each gives a size of effect and a p-value, and repeats itself exactly."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls
from scipy.stats import norm
from torch import Tensor
from torch.nn.functional import normalize, one_hot

_DRAWS = 1000
_RAREST = 0.005  # the share of the reference that counts as unusual


class Effect(NamedTuple):
    size: float
    p_value: float


def mixture_distance(reference: Tensor, strata: Tensor, images: Tensor) -> tuple[Effect, Tensor]:
    """How far the images lie from the nearest mixture of the reference's strata, and its weight for each row.

    The size is the maximum mean discrepancy (Gretton et al. 2012) under a Gaussian kernel, in units of the reference's
    own spread. Another mix of the same strata leaves it at zero. The p-value is from a wild bootstrap.
    """
    count, both = len(reference), torch.cat([reference, images]).double() - reference.mean(0)
    squares = torch.cdist(both, both).square()
    kernel = (-squares / squares[:count, :count].mean().clamp_min(1e-9)).exp()
    members = normalize(one_hot(strata).double(), p=1, dim=0)
    weights = members @ _nearest_mixture(
        members.T @ kernel[:count, :count] @ members, members.T @ kernel[:count, count:].mean(1)
    )
    if len(images) < 2:
        return Effect(0.0, 1.0), weights.float()

    signed = torch.cat([-weights, torch.full((len(images),), 1 / len(images))])
    means = kernel @ signed.abs() / 2
    centred = (kernel - means - means[:, None] + means @ signed.abs() / 2).fill_diagonal_(0)
    kernel.fill_diagonal_(0)
    # The unbiased estimate: no image is compared with itself.
    own = weights @ kernel[:count, :count] @ weights / (1 - weights @ weights).clamp_min(1e-9)
    theirs = kernel[count:, count:].sum() / (len(images) * (len(images) - 1))
    found = own + theirs - 2 * weights @ kernel[:count, count:].mean(1)

    flipped = (torch.from_numpy(np.random.default_rng(0).choice([-1, 1], (_DRAWS, len(both)))) * signed).float()
    by_chance = (flipped @ centred.float() * flipped).sum(1)
    spread = 1 - kernel[:count, :count].sum() / max(1, count * (count - 1))
    size = (found / spread.clamp_min(1e-9)).clamp_min(0).sqrt()
    return Effect(size.item(), _p_value(by_chance.numpy(), found.item())), weights.float()


def mean_difference(reference: Tensor, weights: Tensor, values: Tensor) -> Effect:
    """How far the values' mean is under the reference's weighted mean, by a one-sided z-test."""
    mean = weights @ reference
    variance = weights @ (reference - mean).square()
    noise = variance * (weights @ weights) + max(variance, values.var(correction=0)) / len(values)
    drop = mean - values.mean()
    return Effect(drop.item(), float(norm.sf(drop / noise.sqrt().clamp_min(1e-6))))


def unusual_share(reference: Tensor, scores: Tensor, groups: Tensor) -> Effect:
    """The share of scores above nearly all of the reference's. By chance, a whole group is unusual or none of it."""
    rank, rng = max(1, int(_RAREST * (len(reference) + 1))), np.random.default_rng(0)
    found = (scores > reference.topk(rank).values[-1]).double().mean().item()
    sizes = torch.bincount(groups).numpy() / len(groups)
    chance = rng.beta(rank, len(reference) + 1 - rank, (4 * _DRAWS, 1))
    return Effect(found, _p_value((rng.random((4 * _DRAWS, len(sizes))) < chance) @ sizes, found))


def mix_distance(reference: Tensor, answers: Tensor) -> Effect:
    """The share of answers that would have to change class, beyond what sampling explains, by a permutation test.

    The rows are of 0 and 1, with a column for each class.
    """
    both = torch.cat([reference, answers]).float()
    both = both[:, both.any(0)]
    signed = np.concatenate([np.full(len(reference), -1 / len(reference)), np.full(len(answers), 1 / len(answers))])
    orders = np.vstack([signed, np.random.default_rng(0).permuted(np.tile(signed, (_DRAWS, 1)), axis=1)])
    distances = ((torch.from_numpy(orders).float() @ both).abs().sum(1) / 2 / both.sum(1).mean().clamp(min=1)).numpy()
    return Effect(max(0.0, float(distances[0] - distances[1:].mean())), _p_value(distances[1:], distances[0]))


def _nearest_mixture(between: Tensor, towards: Tensor) -> Tensor:
    """The shares w that minimise w'(between)w - 2w'(towards)."""
    root = torch.linalg.cholesky(between + 1e-6 * torch.eye(len(between)))
    wanted = torch.linalg.solve_triangular(root, towards[:, None], upper=False)[:, 0]
    heavy = 1e3  # a row that makes them sum to 1
    shares = nnls(np.vstack([root.T.numpy(), np.full(len(root), heavy)]), np.append(wanted.numpy(), heavy))[0]
    return torch.from_numpy(shares / shares.sum())


def _p_value(by_chance: np.ndarray, found: float) -> float:
    return (1 + int((by_chance >= found - 1e-7).sum())) / (1 + len(by_chance))
