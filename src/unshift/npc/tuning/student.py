"""The corrected model with its strengths and gate as parameters."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from unshift.kernels import integrate
from unshift.models.task import Task
from unshift.modules import placement
from unshift.npc.bands import INPUT, Bands, BandTransform
from unshift.npc.calibration import Calibration
from unshift.npc.corrected import CorrectedModel
from unshift.npc.gate import Gate, expert_weights
from unshift.npc.mixes import IDENTITY, as_mix, as_strengths, keeping_mean, tapered
from unshift.npc.shift_score import Deviations, ImageStatistics
from unshift.npc.tuning.examples import is_small
from unshift.npc.tuning.gradient import move
from unshift.sites import Activation

EXPERTS = 7
_GATE_UNITS = 32
_SHARED_RATE, _CHANNEL_RATE = 0.25, 0.5
_INPUT_RATE = 1.0
_FIXED_RATE = 0.25  # on photos: unlike moves toward the target, a fixed scale and offset suit only the shifts seen
_WARM_RATE = 0.3  # for what another tuning has learned already
_USEFULNESS_MEMORY = 0.98


class Student(CorrectedModel):
    """`calibration` must have its bands. A channel's strengths are those that its site shares, plus its own."""

    task: Task

    def __init__(self, model: nn.Module, task: Task, calibration: Calibration, seed: int) -> None:
        super().__init__(model, calibration, calibration.sites)
        self.task, self.calibration, bands = task, calibration, calibration.bands
        assert bands is not None
        device, self.dtype = placement(model)
        channels = calibration.origin.image_shape[0]
        self.deviations = Deviations(calibration.detector, channels).to(device)
        self.bands = BandTransform(channels, bands.pedestal, bands.floor).to(device)

        generator, inputs = torch.Generator().manual_seed(seed), ImageStatistics(channels).count + 2
        self.hidden = _initial(inputs, _GATE_UNITS, generator, device)
        self.output = _initial(_GATE_UNITS + 1, EXPERTS - 1, generator, device)

        self.active = [INPUT, *calibration.sites]
        targets = [self.calibration.channel_targets(name).to(device) for name in self.active]
        self.tables = {name: integrate(found) for name, found in zip(self.active, targets, strict=True)}
        self.widths = [len(found) for found in targets]
        self.site_of_channel = torch.repeat_interleave(torch.tensor(self.widths)).to(device)
        self.target_mean = torch.cat([found.mean(1) for found in targets])
        spreads = [found.std(1, correction=0) for found in targets]
        self.spread = torch.cat([spreads[0], *(spread + 0.1 * spread.mean() for spread in spreads[1:])])
        self.pivot = torch.cat([_band_pivots(bands).to(device), self.target_mean[self.widths[0] :]])
        self.is_flat_band = pad(bands.pedestal > 0, (0, sum(self.widths[1:]))).to(device)
        self.shared = nn.Parameter(torch.zeros(EXPERTS, len(self.widths), 4, device=device))
        self.own = nn.Parameter(torch.zeros(EXPERTS, sum(self.widths), 4, device=device))
        self.start, self.gate_rate = torch.zeros_like(self.own), 0.006

        # A site's steps are as large as the default strength that the model was found to bear there.
        borne = tapered(calibration.origin.default_strength, len(calibration.sites))
        rate_scales = [_INPUT_RATE, *((strength + borne[0]) / 0.3 for strength in borne)]
        self.rate_scale = torch.tensor(rate_scales, device=device)[self.site_of_channel, None]
        fixed = 1.0 if is_small(calibration.origin.image_shape[1:]) else _FIXED_RATE
        self.rate_of_kind = torch.tensor([1, 1, fixed, fixed], device=device)
        # The gated experts start half open. Together they then give a shifted image the default correction.
        start = 2 * torch.tensor([0.0, *borne], device=device) / (EXPERTS - 1)
        self.start[1:, :, :2] = start[self.site_of_channel, None]

        self.precision = partial(torch.autocast, "cpu", enabled=_gains_from_bfloat16(calibration, device, self.dtype))
        self.positions: dict[str, int] = {}
        self.usefulness = torch.zeros(len(self.widths), device=device)

    @torch.no_grad()
    def warm_start(self, other: Calibration) -> None:
        """Start from another tuning's gate and input site. They read only the image, so any model's will do."""
        assert other.gate is not None
        assert other.bands is not None
        self.hidden.copy_(other.gate.hidden)
        self.output.copy_(other.gate.output)
        sizes = other.bands.targets
        shape, mean, scale, offset = as_strengths(other.mixes[INPUT], sizes.mean(1))
        offset = (offset + scale * _band_pivots(other.bands)) / sizes.std(1, correction=0)
        self.start[:, : len(sizes)] = torch.stack([shape, mean, scale, offset.nan_to_num(0, 0, 0)], dim=-1)
        self.rate_scale[: len(sizes)] *= _WARM_RATE
        self.gate_rate *= _WARM_RATE

    def parameter_groups(self) -> list[dict[str, object]]:
        strengths, gate = [self.shared, self.own], [self.hidden, self.output]
        return [{"params": strengths, "lr": 0.02}, {"params": gate, "lr": self.gate_rate}]

    def strengths(self) -> Tensor:
        """Shape, mean, scale and offset for each expert and channel."""
        learned = _SHARED_RATE * self.shared[:, self.site_of_channel] + _CHANNEL_RATE * self.own
        strengths = self.start + self.rate_scale * self.rate_of_kind * learned
        # The expert that is always on has no fixed scale or offset, which would move clean images too.
        return torch.cat([strengths[:1] * strengths.new_tensor([1, 1, 0, 0]), strengths[1:]])

    def experts(self) -> Tensor:
        shape, mean, scale, offset = self.strengths().unbind(-1)
        mix = as_mix(shape, mean, scale, offset * self.spread - scale * self.pivot, self.target_mean)
        # An image keeps its mean colour. Under another stain or light, moving that moves the objects' own colours.
        return torch.where(self.is_flat_band[:, None], keeping_mean(mix), mix)

    def forward(self, images: Tensor) -> Tensor:
        deviations, scores = self.deviations(images)
        weights = expert_weights(deviations, scores, self.hidden, self.output)
        changes = torch.einsum("ie,eck->ick", weights, self.experts()).contiguous()
        if changes.requires_grad:
            changes.register_hook(partial(self._credit_sites, changes.detach()))
        mixes = dict(zip(self.tables, (changes + changes.new_tensor(IDENTITY)).split(self.widths, 1), strict=True))
        if INPUT in self.active:
            images = self.bands(images, lambda sizes: self._move(INPUT, sizes, mixes).relu())
        with self.precision():
            output = self._run(partial(self._correct, mixes), images.to(self.dtype).clone())
        return self.task.logits(output)

    def fitted(self) -> Calibration:
        experts = dict(zip(self.tables, self.experts().detach().cpu().split(self.widths, 1), strict=True))
        return replace(
            self.calibration,
            mixes={name: experts[name] for name in self.active},
            gate=Gate(self.hidden.detach().cpu(), self.output.detach().cpu()),
            bands=self.calibration.bands if INPUT in self.active else None,
        )

    def _correct(self, mixes: dict[str, Tensor], name: str, value: Tensor, activation: Activation) -> Tensor:
        # Backward needs the activation's result, which the model would overwrite if it were `value` itself.
        activated = (
            value.relu() if activation.is_relu else activation.apply(value.clone() if activation.inplace else value)
        )
        if name not in self.active:
            return activated
        layout, _ = self._shapes[name]
        return layout.restore(self._move(name, layout.planes(activated), mixes), activated)

    def _move(self, name: str, planes: Tensor, mixes: dict[str, Tensor]) -> Tensor:
        self.positions[name] = planes.shape[2]
        return move(planes, self.tables[name], mixes[name])

    def _credit_sites(self, changes: Tensor, gradient: Tensor) -> None:
        """How much the loss would rise without each site, estimated by the Fisher information of its strength."""
        per_channel = (changes * gradient).sum(2)
        per_site = torch.stack([part.sum(1) for part in per_channel.split(self.widths, 1)], dim=1)
        self.usefulness = _USEFULNESS_MEMORY * self.usefulness + per_site.square().mean(0).nan_to_num(0, 0, 0)


def _gains_from_bfloat16(calibration: Calibration, device: torch.device, dtype: torch.dtype) -> bool:
    """It makes steps on photos much shorter, if the CPU has the instructions. The held-out check is not affected."""
    native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return (
        native and device.type == "cpu" and dtype == torch.float32 and not is_small(calibration.origin.image_shape[1:])
    )


def _band_pivots(bands: Bands) -> Tensor:
    """Scaling turns about the target's mean; but a band's size is scaled from zero, unless the band is flat."""
    return bands.targets.mean(1) * (bands.pedestal > 0)


def _initial(inputs: int, outputs: int, generator: torch.Generator, device: torch.device) -> nn.Parameter:
    return nn.Parameter((torch.randn(inputs, outputs, generator=generator) / math.sqrt(inputs)).to(device))
