"""Muon (Jordan et al. 2024) for convolutions. torch's own takes only matrices, and works in bfloat16, slow on a CPU."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_QUINTIC = 3.4445, -4.7750, 2.0315  # five rounds of it bring every singular value near 1


class Muon(torch.optim.Optimizer):
    """SGD with Nesterov momentum, in which a convolution's step is made orthogonal.

    Every direction of its filters then learns at the same pace. The other weights take the step as it is.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].mul_(_MOMENTUM).add_(weight.grad)
                step = weight.grad.add(momentum, alpha=_MOMENTUM)
                if weight.ndim > 2:
                    step = _orthogonal(step.flatten(1)).view(weight.shape)
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(step, alpha=group["lr"])


def _orthogonal(matrix: Tensor) -> Tensor:
    """Roughly U V' of the matrix U S V', by Newton-Schulz iteration."""
    first, third, fifth = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix
