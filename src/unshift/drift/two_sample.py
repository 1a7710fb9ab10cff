"""Two-sample tests. Each gives a size of effect and a p-value, and repeats itself exactly."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor
from torch.nn.functional import normalize, one_hot

_DRAWS = 1000
_TAIL = 50  # the largest draws, which show how fast the chance falls beyond them all
_RIDGE = 3.0  # with less, single images score as high as a group does
_RAREST = 0.005  # the share of the reference that counts as unusual


class Effect(NamedTuple):
    size: float
    p_value: float


class Region(NamedTuple):
    inside: Tensor
    scores: Tensor
    p_value: float


class Mixtures:
    """All the ways to mix the strata of a reference. Its kernel is computed once, for any number of folders."""

    def __init__(self, reference: Tensor, strata: Tensor) -> None:
        self._centre = reference.mean(0)
        self._rows = reference.double() - self._centre
        self._width = (2 * self._rows.square().sum(1).mean()).clamp_min(1e-9)
        self._kernel = self._between(self._rows, self._rows)
        self._members = normalize(one_hot(strata).double(), p=1, dim=0)
        self._strata = self._members.T @ self._kernel @ self._members
        self._spread = (1 - _mean_between_others(self._kernel)).clamp_min(1e-9)

    def distance(self, images: Tensor, least: float = 0.0) -> tuple[Effect, Tensor]:
        """How far the images lie from the nearest mixture, and its weight for each row of the reference.

        The size is the maximum mean discrepancy (Gretton et al. 2012) under a Gaussian kernel, in units of the
        reference's own spread. The p-value is from a wild bootstrap, which is left out for a size under `least`.
        """
        rows = images.double() - self._centre
        across, theirs = self._between(self._rows, rows), self._between(rows, rows)
        shares = _nearest_mixture(self._strata, self._members.T @ across.mean(1))
        weights = self._members @ shares
        if len(images) < 2:
            return Effect(0.0, 1.0), weights.float()

        # The unbiased estimate: no image is compared with itself.
        own = (shares @ self._strata @ shares - weights @ weights) / (1 - weights @ weights).clamp_min(1e-9)
        found = own + _mean_between_others(theirs) - 2 * weights @ across.mean(1)
        size = (found / self._spread).clamp_min(0).sqrt().item()
        if size < least:
            return Effect(size, 1.0), weights.float()

        signed = torch.cat([-weights, torch.full((len(images),), 1 / len(images))]).float()
        kernel = torch.cat([torch.cat([self._kernel, across], 1), torch.cat([across.T, theirs], 1)]).float()
        means = kernel @ signed.abs() / 2
        centred = (kernel - means - means[:, None] + means @ signed.abs() / 2).fill_diagonal_(0)
        flipped = _signs(len(signed)) * signed
        return Effect(size, _p_value((flipped @ centred * flipped).sum(1).numpy(), found.item())), weights.float()

    def _between(self, some: Tensor, others: Tensor) -> Tensor:
        return (-torch.cdist(some, others).square() / self._width).exp()


def mean_difference(reference: Tensor, weights: Tensor, values: Tensor) -> Effect:
    """How far the values' mean is under the reference's weighted mean, by a one-sided z-test."""
    mean = weights @ reference
    variance = weights @ (reference - mean).square()
    noise = variance * (weights @ weights) + max(variance, values.var(correction=0)) / len(values)
    drop = mean - values.mean()
    return Effect(drop.item(), torch.special.ndtr(-drop.double() / noise.sqrt().clamp_min(1e-6)).item())


def unusual_limit(reference: Tensor) -> Tensor:
    """The score that nearly all of the reference's are under."""
    return reference.topk(_rank(reference)).values[-1]


def unusual_share(reference: Tensor, scores: Tensor, groups: Tensor, least: float = 0.0) -> Effect:
    """The share of scores above that limit. By chance, a whole group is unusual or none of it."""
    rank, rng = _rank(reference), np.random.default_rng(0)
    if (found := (scores > unusual_limit(reference)).double().mean().item()) < least:
        return Effect(found, 1.0)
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


def own_region(vectors: Tensor, is_new: Tensor, strata: Tensor, overlap: float, least: float) -> Region | None:
    """The region that holds the most new rows, at least `least`, and under `overlap` of the old rows that it should.

    Kernel ridge regression scores each row from the others, so this is a classifier two-sample test (Lopez-Paz and
    Oquab 2017) of the top scores. The p-value is from permutations within the strata, whose sizes take no part.
    """
    new, squares = is_new.float(), torch.cdist(vectors, vectors).square()
    chance = (torch.bincount(strata, new) / torch.bincount(strata))[strata]
    inverse = torch.linalg.inv((-squares / squares.median().clamp_min(1e-9)).exp() + _RIDGE * torch.eye(len(vectors)))
    smoother = (-inverse / inverse.diag()[:, None]).fill_diagonal_(0).T

    def strongest(excess: Tensor) -> Tensor:
        """The largest z-score of the number of new rows among those that score highest."""
        order = (excess @ smoother).topk(len(vectors) // 2).indices
        return (excess.gather(1, order).cumsum(1) / ((chance * (1 - chance))[order].cumsum(1) + 1).sqrt()).amax(1)

    scores = (new - chance) @ smoother
    order = scores.argsort(descending=True, stable=True)
    old, expected = (1 - new)[order].cumsum(0), (1 - chance)[order].cumsum(0)
    end = int((overlap * expected - old).argmax())  # each old row must be paid for, so the region stays tight
    inside = scores >= scores[order[end]]
    if old[end] > overlap * expected[end] or (inside & is_new).sum() < least:
        return None
    shuffled = torch.from_numpy(strata.numpy() + np.random.default_rng(0).random((_DRAWS, len(strata)))).argsort(1)
    by_chance = strongest(new[shuffled][:, strata.argsort(stable=True).argsort()] - chance)
    return Region(inside, scores, _p_value(by_chance.numpy(), strongest((new - chance)[None]).item()))


def _nearest_mixture(between: Tensor, towards: Tensor) -> Tensor:
    """The shares w that minimise w'(between)w - 2w'(towards)."""
    root = torch.linalg.cholesky(between + 1e-6 * torch.eye(len(between)))
    wanted = torch.linalg.solve_triangular(root, towards[:, None], upper=False)[:, 0]
    heavy = 1e3  # a row that makes them sum to 1
    shares = nnls(np.vstack([root.T.numpy(), np.full(len(root), heavy)]), np.append(wanted.numpy(), heavy))[0]
    return torch.from_numpy(shares / shares.sum())


def _mean_between_others(kernel: Tensor) -> Tensor:
    return (kernel.sum() - kernel.trace()) / max(1, len(kernel) * (len(kernel) - 1))


def _rank(reference: Tensor) -> int:
    return max(1, int(_RAREST * (len(reference) + 1)))


@lru_cache(4)
def _signs(count: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).choice([-1, 1], (_DRAWS, count))).float()


def _p_value(by_chance: np.ndarray, found: float) -> float:
    """Many cameras and days need smaller p-values than draws can count, so beyond them all the tail is exponential."""
    reached, tail = int((by_chance >= found - 1e-7).sum()), np.sort(by_chance)[-_TAIL - 1 :]
    counted, excess = (1 + reached) / (1 + len(by_chance)), (tail - tail[0])[tail > tail[0] + 1e-7]
    return counted if reached or not len(excess) else counted * math.exp(float(tail[-1] - found) / float(excess.mean()))
