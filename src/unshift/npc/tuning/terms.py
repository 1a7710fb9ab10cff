"""The candidates among which tuning chooses: each site, with each kind of matching."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from unshift.kernels import integrate
from unshift.npc.bands import INPUT
from unshift.npc.calibration import Calibration
from unshift.npc.tuning.objective import Objective
from unshift.sites import Activation, Interceptor


class Term(NamedTuple):
    site: str
    moments: bool  # matched before the activation; or else the distribution, after it


class Target(NamedTuple):
    """What a term's channels are like on clean images."""

    table: Tensor  # for the kernels
    mean: Tensor
    deviation: Tensor

    @classmethod
    def of_quantiles(cls, quantiles: Tensor) -> "Target":
        return cls(integrate(quantiles), *_moments(quantiles[None])[0].T)


@torch.no_grad()
def find_terms(objective: Objective, calibration: Calibration, clean: Iterable[Tensor]) -> dict[Term, Target]:
    """The input's first. Sites that these batches do not reach on their way to the objective have none."""
    seen: dict[str, list[Tensor]] = {INPUT: [_moments(calibration.channel_targets(INPUT)[None])]}

    def observe(name: str, value: Tensor, activation: Activation) -> Tensor:
        if name in calibration.targets:
            seen.setdefault(name, []).append(_moments(calibration.targets[name].layout.planes(value)).cpu())
        return activation.apply(value)

    interceptor = Interceptor(objective.plain, calibration.sites)
    for batch in clean:
        objective.run(lambda images: interceptor(observe, images), batch)
    terms = {}
    for name, moments in seen.items():
        mean, deviation = torch.cat(moments).mean(0).T
        terms[Term(name, True)] = Target(deviation[:, None].contiguous(), mean, deviation)
        terms[Term(name, False)] = Target.of_quantiles(calibration.channel_targets(name))
    return terms


def _moments(planes: Tensor) -> Tensor:
    """(images, channels, 2)"""
    values = planes.float()
    mean = values.mean(2, keepdim=True)
    return torch.cat([mean, (values - mean).square_().mean(2, keepdim=True).sqrt()], 2)
