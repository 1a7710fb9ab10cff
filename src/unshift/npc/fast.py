"""The fast path: the paper's correction without a sort, at the strengths that a calibration holds."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from unshift import kernels
from unshift.errors import UnshiftError
from unshift.kernels import Correction, Relu, integrate
from unshift.modules import Constants, placement
from unshift.npc.bands import INPUT, BandTransform
from unshift.npc.calibration import Calibration
from unshift.npc.corrected import CorrectedModel, chosen_sites, for_model
from unshift.npc.gate import Gate, expert_weights
from unshift.npc.mixes import IDENTITY, uniform_mix
from unshift.npc.shift_score import Deviations, is_comparable
from unshift.sites import MAPS, Activation, Layout, Visitor


class NPC(CorrectedModel):
    """The model with its activations corrected. It is called as the model is, and treats each image alone.

    It is the method of "Non-Parametric Domain Adaptation Layer", without that paper's sorts. It cannot see whether
    the correction suits a folder; `predict` checks that.

    Args:
        model: a Model or an eager module. It is left as it is, and shares its weights.
        calibration: made for these weights by `calibrate` or `tune`.
        strength: in place of the calibration's strengths, the paper's method with lambda1 * (1 - lambda2) at every
            site. 0 is the plain model.
        sites: the only activations to correct. A tuned calibration's correction of the input goes with any of them.
        share: how much of the whole correction to apply, from 0 to 1.

    Example:
        >>> robust = unshift.NPC(model, calibration)
        >>> logits, scores = robust(batch), robust.shift_score(batch)
    """

    def __init__(
        self,
        model: nn.Module,
        calibration: Calibration,
        *,
        strength: float | None = None,
        sites: Iterable[str] | None = None,
        share: float = 1.0,
    ) -> None:
        if not 0 <= share <= 1:
            raise UnshiftError(f"The share of the correction must be from 0 to 1, not {share}.")
        calibration = for_model(model, calibration)
        names = chosen_sites(calibration, sites)
        if strength is None:
            mixes = {name: mix for name, mix in calibration.mixes.items() if names and name in (INPUT, *names)}
        elif math.isfinite(strength):
            mixes = {name: uniform_mix(calibration.targets[name].channel, strength) for name in names if strength}
        else:
            raise UnshiftError(f"The strength must be a finite number, not {strength}.")
        mixes = {name: share * mix for name, mix in mixes.items() if share}
        super().__init__(model, calibration, mixes)

        #: The shift score that 5% of clean images exceed, or None if calibration saw too few images to tell.
        self.shift_threshold = calibration.detector.threshold
        channels, bands = calibration.origin.image_shape[0], calibration.bands
        self._size = calibration.origin.image_shape[1:]
        self._short_sides = calibration.origin.short_sides or (min(self._size), min(self._size))
        self._deviations = Deviations(calibration.detector, channels)
        self._bands = BandTransform(channels, bands.pedestal, bands.floor) if bands and INPUT in mixes else None
        self._gate = _GatedMixes(calibration.gate, mixes) if calibration.gate and mixes and strength is None else None
        self._names = list(mixes)
        self._by_moments = frozenset(calibration.deviations if strength is None else ())
        self._sites = nn.ModuleList(
            _Site(calibration, name, mix, share * (strength or 0), name in self._by_moments)
            for name, mix in mixes.items()
        )
        for part in self.children():
            if part is not self._interceptor:
                part.to(placement(model)[0])

    def forward(self, images: Tensor | None = None, /, *args: Any, **kwargs: Any) -> Any:
        if images is not None:
            images, correct = self._prepare(images)
            return self._run(correct, images, *args, **kwargs)
        for key, value in kwargs.items():
            if isinstance(value, Tensor) and value.ndim == 4:
                images, correct = self._prepare(value)
                return self._run(correct, **{**kwargs, key: images})
        raise UnshiftError("The corrected model was called without a batch of images.")

    def shift_score(self, batch: Tensor) -> Tensor:
        """One number for each image: higher when further from the calibration images. 95% of those are below 1.

        An image that holds NaN scores infinity. Images of another size than the calibration's are refused.
        """
        return self._scored(batch)[1]

    def with_shift_score(self, batch: Tensor) -> tuple[Any, Tensor]:
        """The model's output and the shift scores, for which the images' statistics are computed once."""
        deviations, scores = self._scored(batch)
        images, correct = self._prepare(batch, (deviations, scores))
        return self._run(correct, images), scores

    def size_mismatch(self, size: Sequence[int]) -> str | None:
        """Why images of this (height, width) can have no shift score, if they cannot."""
        if is_comparable(min(size), self._short_sides):
            return None
        return (
            f"The calibration was made from {self._size[0]}x{self._size[1]} images, so it has no shift score for "
            f"{size[0]}x{size[1]} ones; calibrate at that size."
        )

    def _scored(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        deviations, scores = self._deviations(batch, kernels.is_direct(batch))
        if mismatch := self.size_mismatch(batch.shape[2:]):
            raise UnshiftError(mismatch)
        return deviations, scores.nan_to_num(math.inf, math.inf)

    def _prepare(self, images: Tensor, scored: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Visitor]:
        """The corrected input, and what corrects these images' activations."""
        mixes: Sequence[Tensor | None] = [None] * len(self._names)
        direct = kernels.is_direct(images)
        if self._gate is not None and images.numel():
            with torch.autocast(images.device.type, enabled=False):
                mixes = self._gate(*scored or self._deviations(images, direct))
        # All at once, because Python is several times as slow between the model's layers.
        sites = zip(self._names, self._sites, mixes, strict=True)
        corrections = {name: site.forward(mix) for name, site, mix in sites}
        if self._bands is not None and images.numel():
            corrected = self._bands.correct_directly(images, corrections[INPUT]) if direct else None
            if corrected is None:
                move = partial(_apply, corrections[INPUT], MAPS, False, relu=Relu.AFTER, overwrite=False)
                corrected = self._bands(images, move)
            images = corrected
        return images, partial(self._correct, corrections, direct)

    def _correct(
        self, corrections: dict[str, Correction], direct: bool, name: str, value: Tensor, activation: Activation
    ) -> Tensor:
        correction, (layout, _) = corrections[name], self._shapes[name]
        if activation.is_relu:
            relu = Relu.AFTER if name in self._by_moments else Relu.BEFORE
            return _apply(correction, layout, direct, value, relu, activation.inplace)
        if name in self._by_moments:
            return activation.apply(_apply(correction, layout, direct, value, Relu.NONE, activation.inplace))
        activated = activation.apply(value)
        return _apply(correction, layout, direct, activated, Relu.NONE, activation.inplace or activated is not value)


def _apply(correction: Correction, layout: Layout, direct: bool, source: Tensor, relu: Relu, overwrite: bool) -> Tensor:
    if direct and layout == MAPS:
        result = kernels.correct_if_dense(source, correction, relu, overwrite)
        if result is not None:
            return result
    # A reshape would keep ONNX Runtime from its fast layout for convolutions.
    if torch.compiler.is_exporting() and layout == MAPS and correction.table.shape[1] == 1:
        return kernels.correct(source, correction, relu)
    planes = layout.planes(source)
    result = kernels.correct(planes, correction, relu, overwrite=overwrite)
    return source if result is planes and planes.data_ptr() == source.data_ptr() else layout.restore(result, source)


class _Site(Constants):
    def __init__(self, calibration: Calibration, name: str, mix: Tensor, layer_strength: float, moments: bool) -> None:
        table = calibration.deviations[name][:, None] if moments else integrate(calibration.channel_targets(name))
        layer_table = integrate(calibration.targets[name].layer) if layer_strength else table[:1]
        if mix.shape[1:] != (len(table), 4):
            raise UnshiftError(f"The calibration's strengths for {name} do not fit its {len(table)} channels.")
        super().__init__(table=table, mix=mix[:1] + torch.tensor(IDENTITY), layer_table=layer_table)
        self.layer_strength = layer_strength

    def forward(self, mix: Tensor | None) -> Correction:
        own: Any = self._buffers  # much quicker than attributes
        return Correction(own["table"], own["mix"] if mix is None else mix, own["layer_table"], self.layer_strength)


class _GatedMixes(Constants):
    """Every site's mix for each image, from one matrix product."""

    hidden: Tensor
    output: Tensor
    experts: Tensor
    identity: Tensor

    def __init__(self, gate: Gate, mixes: dict[str, Tensor]) -> None:
        experts = torch.cat(list(mixes.values()), dim=1)
        identity = torch.tensor(IDENTITY).repeat(experts.shape[1])
        super().__init__(hidden=gate.hidden, output=gate.output, experts=experts.flatten(1), identity=identity)
        self.restraint = gate.restraint
        self.channels = [mix.shape[1] for mix in mixes.values()]

    def forward(self, deviations: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
        weights = expert_weights(deviations, scores, self.hidden, self.output, self.restraint)
        return torch.addmm(self.identity, weights, self.experts).unflatten(1, (-1, 4)).split(self.channels, dim=1)
