"""Algorithm 1 of "Non-Parametric Domain Adaptation Layer", with real sorts."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from unshift.modules import Constants, placement
from unshift.npc.calibration import Calibration
from unshift.npc.corrected import CorrectedModel, chosen_sites, for_model
from unshift.npc.targets import Targets, resample
from unshift.sites import Activation


class PaperNPC(CorrectedModel):
    """The paper's correction after every activation. It is the slow yardstick for `NPC`.

    It is Algorithm 1 of "Non-Parametric Domain Adaptation Layer", and ignores the calibration's strengths.

    Args:
        model: a Model or an eager module.
        calibration: made for these weights; with `quantiles=None` for the paper's exact targets.
        lambda1: the weight of the step toward the targets.
        lambda2: the weight of the step back toward the data.
        sites: the only sites to correct.

    Example:
        >>> logits = unshift.PaperNPC(model, calibration, lambda1=0.2)(batch)
    """

    def __init__(
        self,
        model: nn.Module,
        calibration: Calibration,
        lambda1: float = 1.0,
        lambda2: float = 0.8,
        *,
        sites: Iterable[str] | None = None,
    ) -> None:
        calibration = for_model(model, calibration)
        names = chosen_sites(calibration, sites)
        super().__init__(model, calibration, names)
        self._index = {name: index for index, name in enumerate(names)}
        self._layers = nn.ModuleList(_Layer(calibration.targets[name], lambda1, lambda2) for name in names)
        self._layers.to(placement(model)[0])

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._correct, *args, **kwargs)

    def _correct(self, name: str, value: Tensor, activation: Activation) -> Tensor:
        return self._layers[self._index[name]](activation.apply(value))


class _Layer(Constants):
    channel_targets: Tensor
    layer_targets: Tensor

    def __init__(self, targets: Targets, lambda1: float, lambda2: float) -> None:
        super().__init__(channel_targets=targets.channel, layer_targets=targets.layer)
        self.layout, self.lambda1, self.lambda2 = targets.layout, lambda1, lambda2

    def forward(self, activations: Tensor) -> Tensor:
        if self.lambda1 == 0 or self.lambda2 == 1:
            return activations
        a = self.layout.planes(activations).float()
        layer = a.flatten(1)[:, None]
        # Eq. 9: channel targets keep their training mean; the layer target takes this image's mean.
        delta_layer = calculate_correction(layer, self.layer_targets) + layer.mean(-1, keepdim=True)
        delta = delta_layer.view(a.shape) + calculate_correction(a, self.channel_targets)  # Eq. 13
        moved = a + self.lambda1 * delta  # the paper prints this without "a +", which shrinks every layer
        corrected = moved + self.lambda2 * (a - moved)
        return torch.empty_like(activations).copy_(self.layout.restore(corrected, activations))


def calculate_correction(a: Tensor, targets: Tensor) -> Tensor:
    """Eq. 11 and 12 along the last axis. Ties share the mean of their targets, so no sort order shows."""
    if not (a.is_cpu or a.is_cuda):  # not every device has float64
        return calculate_correction(a.cpu(), targets.cpu()).to(a.device)
    count = a.shape[-1]
    ordered, j = a.sort()
    ranks = torch.arange(count, device=a.device)
    changes = ordered[..., 1:] != ordered[..., :-1]
    first = torch.where(pad(changes, (1, 0)), ranks, 0).cummax(-1).values
    end = torch.where(pad(changes, (0, 1)), ranks + 1, count).flip(-1).cummin(-1).values.flip(-1)
    sums = pad(resample(targets, count).double().cumsum(-1), (1, 0)).expand(*a.shape[:-1], -1)
    t = ((sums.gather(-1, end) - sums.gather(-1, first)) / (end - first)).float()
    return torch.empty_like(ordered).scatter(-1, j, t - ordered)
