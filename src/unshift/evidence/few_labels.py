"""Extending true labels by Gaussian process regression (Rasmussen and Williams 2006, chapters 2 and 5).

    one-hot label = sum of v_i opinion_i + f + noise,    f ~ GP(0, sum of w_j kernel_j)

Each embedding has a kernel. The weights v and w maximise the marginal likelihood, so the labels decide what counts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from unshift.data.sampling import even_sample
from unshift.evidence.evidence import Labels

_MOST_FITTED, _MOST_USED = 200, 2000  # labels. The work grows with their cube.
_NOISE, _BIAS = 0.05, 0.2  # beside kernels that sum to 1
_TEMPERATURES = torch.logspace(1.5, 4, 11, base=2)


class Extension(NamedTuple):
    probabilities: Tensor  # a labelled image's leave its own label out, so that they can be scored
    weights: list[float]  # of the opinions


@torch.enable_grad()
def extend(
    labels: Labels, vectors: Sequence[Tensor], opinions: Sequence[tuple[float, Tensor]], tested: Tensor
) -> Extension:
    """From unit vectors, and from probabilities with their expected weights. Only the `tested` rows may judge those."""
    means = torch.stack([each for _, each in opinions]).double()
    classes, kernels = means.shape[2], len(vectors) + 1
    means, wanted = means - 1 / classes, one_hot(labels.classes, classes).double() - 1 / classes
    expected = [1 / len(vectors) / classes] * len(vectors) + [
        _BIAS / classes,
        *(each for each, _ in opinions),
        _NOISE / classes,
    ]
    prior = torch.tensor(expected, dtype=torch.float64).log()

    def kernel(rows: Tensor | slice, columns: Tensor) -> list[Tensor]:
        each = [(part[rows] @ part[columns].T - 1).exp() for part in vectors]
        return [*each, torch.ones_like(each[0])]

    def factors(weights: Tensor, among: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
        covariance = torch.tensordot(weights[:kernels], parts, 1) + (weights[-1] + 1e-5) * torch.eye(len(among))
        residuals = wanted[among] - torch.tensordot(weights[kernels:-1], means[:, labels.rows[among]], 1)
        return torch.linalg.cholesky(covariance), residuals

    fair = tested[labels.rows].nonzero().flatten()
    fitted = fair[_few(labels.classes[fair], _MOST_FITTED)]
    parts, logs = torch.stack(kernel(labels.rows[fitted], labels.rows[fitted])).double(), prior.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([logs], max_iter=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        root, residuals = factors(logs.clamp(max=4).exp(), fitted, parts)
        fit = (residuals * torch.cholesky_solve(residuals, root)).sum() / 2 + (
            classes - 1
        ) * root.diagonal().log().sum()
        total = (fit + (logs - prior).square().sum() / 2) / max(1, len(fitted))
        total.backward()
        return total

    optimizer.step(loss)
    weights, used = logs.detach().exp(), _few(labels.classes, _MOST_USED)
    rows = labels.rows[used]
    root, residuals = factors(weights, used, torch.stack(kernel(rows, rows)).double())
    inverse = torch.cholesky_inverse(root)
    towards = torch.tensordot(weights[:kernels].float(), torch.stack(kernel(slice(None), rows)), 1).double()
    scores = torch.tensordot(weights[kernels:-1], means, 1) + towards @ (inverse @ residuals)
    scores[rows] = wanted[used] - inverse @ residuals / inverse.diagonal()[:, None]  # their equation 5.12

    scores = scores.float()
    losses = [
        cross_entropy(each * scores[labels.rows[fitted]], labels.classes[fitted], reduction="sum")
        for each in _TEMPERATURES
    ]
    temperature = torch.stack(losses).neg().softmax(0) @ _TEMPERATURES
    return Extension((temperature * scores).softmax(1), weights[kernels:-1].tolist())


def _few(classes: Tensor, most: int) -> Tensor:
    return torch.from_numpy(even_sample(len(classes), most, np.asarray(classes)))
