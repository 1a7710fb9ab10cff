"""The fast path: the same correction as the paper's, without a sort."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from unshift import kernels
from unshift.errors import UnshiftError
from unshift.kernels import Correction, Relu, integrate
from unshift.modules import Constants, placement
from unshift.npc.calibration import Calibration
from unshift.npc.corrected import CorrectedModel, chosen_sites
from unshift.npc.detector import Deviations, score
from unshift.npc.mixes import IDENTITY, uniform_mix
from unshift.npc.targets import Targets
from unshift.sites import Activation


class NPC(CorrectedModel):
    def __init__(
        self,
        model: nn.Module,
        calibration: Calibration,
        *,
        strength: float | None = None,
        sites: Iterable[str] | None = None,
    ) -> None:
        names = chosen_sites(calibration, sites)
        if strength is None:
            mixes = {name: calibration.mixes[name] for name in names if name in calibration.mixes}
        elif math.isfinite(strength):
            mixes = {name: uniform_mix(calibration.targets[name].channel, strength) for name in names if strength}
        else:
            raise UnshiftError(f"The strength must be a finite number, not {strength}.")
        super().__init__(model, calibration, mixes)
        self.shift_threshold = calibration.detector.threshold
        self._index = {name: index for index, name in enumerate(mixes)}
        self._layers = nn.ModuleList(
            _Layer(calibration.targets[name], mix, strength or 0.0) for name, mix in mixes.items()
        )
        self._deviations = Deviations(calibration.detector, calibration.origin.image_shape[0])
        self._layers.to(placement(model)[0])
        self._deviations.to(placement(model)[0])

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(self._correct, *args, **kwargs)

    def shift_score(self, batch: Tensor) -> Tensor:
        return score(self._deviations(batch))

    def forward_with_score(self, batch: Tensor) -> tuple[Any, Tensor]:
        return self(batch), self.shift_score(batch)

    def _correct(self, name: str, value: Tensor, activation: Activation) -> Tensor:
        return self._layers[self._index[name]](value, activation)


class _Layer(Constants):
    table: Tensor
    layer_table: Tensor
    mix: Tensor

    def __init__(self, targets: Targets, mix: Tensor, layer_strength: float) -> None:
        super().__init__(
            table=integrate(targets.channel), layer_table=integrate(targets.layer), mix=mix + torch.tensor(IDENTITY)
        )
        self.layout, self.layer_strength = targets.layout, layer_strength

    def forward(self, value: Tensor, activation: Activation) -> Tensor:
        source = value if activation.is_relu else activation.apply(value)
        planes = self.layout.planes(source)
        result = kernels.correct(
            planes,
            Correction(self.table, self.mix, self.layer_table, self.layer_strength),
            Relu.BEFORE if activation.is_relu else Relu.NONE,
            overwrite=activation.inplace or source is not value,
        )
        return (
            source
            if result is planes and planes.data_ptr() == source.data_ptr()
            else self.layout.restore(result, source)
        )
