"""The corrected model with its strengths and gate as parameters."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from unshift.modules import placement
from unshift.npc.bands import INPUT, Bands, BandTransform
from unshift.npc.calibration import Calibration
from unshift.npc.corrected import CorrectedModel
from unshift.npc.gate import Gate, expert_weights
from unshift.npc.mixes import IDENTITY, as_mix, as_strengths, keeping_mean, tapered
from unshift.npc.record import Restraint
from unshift.npc.shift_score import Deviations, ImageStatistics
from unshift.npc.tuning.examples import is_small
from unshift.npc.tuning.gradient import move
from unshift.npc.tuning.objective import Objective
from unshift.npc.tuning.terms import Target, Term
from unshift.sites import MAPS, Activation

EXPERTS = 7
_GATE_UNITS = 32
_RATE, _GATE_RATE = 0.02, 0.006
_SHARED_RATE, _CHANNEL_RATE = 0.25, 0.5
_INPUT_RATE = 1.0
_FIXED_RATE = 0.25  # on photos: unlike moves toward the target, a fixed scale and offset suit only the shifts seen
_WARM_RATE = 0.3  # for what another tuning has learned already
_USEFULNESS_MEMORY = 0.98


class Student(CorrectedModel):
    """`calibration` must have its bands. A channel's strengths are those that its term shares, plus its own.

    It starts with both terms of each site `active`, and can be `fitted` once it has at most one.
    """

    def __init__(self, objective: Objective, calibration: Calibration, terms: dict[Term, Target], seed: int) -> None:
        super().__init__(objective.plain, calibration, calibration.sites)
        self.objective, self.calibration, bands = objective, calibration, calibration.bands
        assert bands is not None
        device, channels = placement(objective.plain)[0], calibration.origin.image_shape[0]
        self.deviations = Deviations(calibration.detector, channels).to(device)
        self.bands = BandTransform(channels, bands.pedestal, bands.floor).to(device)
        self.restraint = Restraint()

        generator, inputs = torch.Generator().manual_seed(seed), ImageStatistics(channels).count + 2
        self.hidden = _initial(inputs, _GATE_UNITS, generator, device)
        self.output = _initial(_GATE_UNITS + 1, EXPERTS - 1, generator, device)

        self.targets, self.active = terms, list(terms)
        self.earlier_steps = 0  # of the tuning that this one continues
        self.tables = {term: target.table.to(device) for term, target in terms.items()}
        self.widths = {term: len(table) for term, table in self.tables.items()}
        self.term_of_channel = torch.repeat_interleave(torch.tensor(list(self.widths.values()))).to(device)
        described = [
            _describe_channels(target, bands if term.site == INPUT else None) for term, target in terms.items()
        ]
        self.target_mean, self.spread, self.pivot, self.is_flat_band = torch.cat(described, 1).to(device)
        self.shared = nn.Parameter(torch.zeros(EXPERTS, len(terms), 4, device=device))
        self.own = nn.Parameter(torch.zeros(EXPERTS, len(self.spread), 4, device=device))
        self.start, self.gate_rate = torch.zeros_like(self.own), _GATE_RATE

        # A site's steps are as large as the default strength that the model was found to bear there.
        first = calibration.origin.default_strength
        borne = dict(zip(calibration.sites, tapered(first, len(calibration.sites)), strict=True))
        rate_scales = [_INPUT_RATE if term.site == INPUT else (borne[term.site] + first) / 0.3 for term in terms]
        self.rate_scale = torch.tensor(rate_scales, device=device)[self.term_of_channel, None]
        fixed = 1.0 if is_small(calibration.origin.image_shape[1:]) else _FIXED_RATE
        self.rate_of_kind = torch.tensor([1, 1, fixed, fixed], device=device)
        # The gated experts start half open. A site's two terms then give a shifted image the default strength.
        start = torch.tensor([borne.get(term.site, 0.0) for term in terms], device=device) / (EXPERTS - 1)
        self.start[1:, :, :2] = start[self.term_of_channel, None]

        self.positions: dict[Term, int] = {}
        self.usefulness = torch.zeros(len(terms), device=device)

    def warm_start(self, other: Calibration) -> None:
        """Start from another tuning's gate and input site. They read only the image, so any model's will do."""
        self._take_over_input(other)
        self.rate_scale[self._rows(self.active[0])] *= _WARM_RATE
        self.gate_rate *= _WARM_RATE

    def resume(self, other: Calibration) -> None:
        """Continue a tuning of the same weights, with the sites that it chose and all their strengths."""
        assert other.tuning is not None
        self._take_over_input(other)
        self.earlier_steps = other.tuning.steps
        chosen = {Term(site, site in other.deviations) for site in other.mixes}
        self.active = [term for term in self.active if term in chosen]
        for term in self.active[1:]:
            self._take_over(term, other.mixes[term.site], self.targets[term], None)

    @torch.no_grad()
    def _take_over_input(self, other: Calibration) -> None:
        assert other.gate is not None
        assert other.bands is not None
        self.hidden.copy_(other.gate.hidden)
        self.output.copy_(other.gate.output)
        self.active.remove(Term(INPUT, INPUT not in other.deviations))
        self._take_over(self.active[0], other.mixes[INPUT], Target.of_quantiles(other.bands.targets), other.bands)

    def _take_over(self, term: Term, mix: Tensor, target: Target, bands: Bands | None) -> None:
        """The inverse of `experts`."""
        target_mean, spread, pivot, _ = _describe_channels(target, bands)
        shape, mean, scale, offset = as_strengths(mix, target_mean)
        offset = ((offset + scale * pivot) / spread).nan_to_num(0, 0, 0)
        self.start[:, self._rows(term)] = torch.stack([shape, mean, scale, offset], dim=-1).to(self.start.device)

    def _rows(self, term: Term) -> Tensor:
        return self.term_of_channel == list(self.targets).index(term)

    def parameter_groups(self) -> list[dict[str, object]]:
        strengths, gate = [self.shared, self.own], [self.hidden, self.output]
        return [{"params": strengths, "lr": _RATE}, {"params": gate, "lr": self.gate_rate}]

    def strengths(self) -> Tensor:
        """Shape, mean, scale and offset for each expert and channel."""
        learned = _SHARED_RATE * self.shared.index_select(1, self.term_of_channel) + _CHANNEL_RATE * self.own
        strengths = self.start + self.rate_scale * self.rate_of_kind * learned
        # The expert that is always on has no fixed scale or offset, which would move clean images too.
        return torch.cat([strengths[:1] * strengths.new_tensor([1, 1, 0, 0]), strengths[1:]])

    def experts(self) -> Tensor:
        shape, mean, scale, offset = self.strengths().unbind(-1)
        mix = as_mix(shape, mean, scale, offset * self.spread - scale * self.pivot, self.target_mean)
        # An image keeps its mean colour. Under another stain or light, moving that moves the objects' own colours.
        return torch.where(self.is_flat_band[:, None] > 0, keeping_mean(mix), mix)

    def shift_scores(self, batches: Iterable[Tensor]) -> Tensor:
        return torch.cat([self.deviations(batch)[1] for batch in batches])

    def expert_weights(self, images: Tensor) -> Tensor:
        deviations, scores = self.deviations(images)
        return expert_weights(deviations, scores, self.hidden, self.output, self.restraint)

    def forward(self, images: Tensor) -> Tensor:
        changes = torch.einsum("ie,eck->ick", self.expert_weights(images), self.experts()).contiguous()
        if changes.requires_grad:
            changes.register_hook(partial(self._credit_terms, changes.detach()))
        mixes = self._by_term(changes + changes.new_tensor(IDENTITY))
        if any(term.site == INPUT for term in mixes):
            images = self.bands(images, partial(self._correct_input, mixes))
        return self.objective.run(partial(self._run, partial(self._correct, mixes)), images)

    def fitted(self) -> Calibration:
        mixes = {term.site: mix for term, mix in self._by_term(self.experts().detach().cpu()).items()}
        assert len(mixes) == len(self.active)
        return replace(
            self.calibration,
            mixes=mixes,
            deviations={term.site: self.tables[term][:, 0].cpu() for term in self.active if term.moments},
            gate=Gate(self.hidden.detach().cpu(), self.output.detach().cpu(), self.restraint),
            bands=self.calibration.bands if INPUT in mixes else None,
        )

    def _by_term(self, mixes: Tensor) -> dict[Term, Tensor]:
        parts = dict(zip(self.widths, mixes.split(list(self.widths.values()), 1), strict=True))
        return {term: parts[term] for term in self.active}

    def _correct_input(self, mixes: dict[Term, Tensor], sizes: Tensor) -> Tensor:
        return self._move(Term(INPUT, False), self._move(Term(INPUT, True), sizes, mixes), mixes).relu()

    def _correct(self, mixes: dict[Term, Tensor], name: str, value: Tensor, activation: Activation) -> Tensor:
        # Backward needs the activation's result, which the model would overwrite if it were `value` itself.
        moved = self._move(Term(name, True), value, mixes)
        if activation.is_relu:
            activated = moved.relu()
        else:
            activated = activation.apply(moved.clone() if activation.inplace else moved)
        return self._move(Term(name, False), activated, mixes)

    def _move(self, term: Term, values: Tensor, mixes: dict[Term, Tensor]) -> Tensor:
        if term not in mixes:
            return values
        layout = MAPS if term.site == INPUT else self._shapes[term.site][0]
        maps = values.movedim(tuple(layout), MAPS)
        self.positions[term] = maps[0, 0].numel()
        return move(maps, self.tables[term], mixes[term]).movedim(MAPS, tuple(layout))

    def _credit_terms(self, changes: Tensor, gradient: Tensor) -> None:
        """How much the loss would rise without each term, estimated by the Fisher information of its strength."""
        per_channel = (changes * gradient).sum(2)
        per_term = per_channel.new_zeros(len(changes), len(self.widths)).index_add_(
            1, self.term_of_channel, per_channel
        )
        self.usefulness = _USEFULNESS_MEMORY * self.usefulness + per_term.square().mean(0).nan_to_num(0, 0, 0)


def _describe_channels(target: Target, bands: Bands | None) -> Tensor:
    """Rows of the target's mean, the unit of an offset, the point about which a scale turns, and 1 for a flat band."""
    mean, deviation = target.mean, target.deviation
    if bands is None:
        return torch.stack([mean, deviation + 0.1 * deviation.mean(), mean, torch.zeros_like(mean)])
    flat = (bands.pedestal > 0).float()
    return torch.stack([mean, deviation, mean * flat, flat])  # any other band's size is scaled from zero


def _initial(inputs: int, outputs: int, generator: torch.Generator, device: torch.device) -> nn.Parameter:
    return nn.Parameter((torch.randn(inputs, outputs, generator=generator) / math.sqrt(inputs)).to(device))
