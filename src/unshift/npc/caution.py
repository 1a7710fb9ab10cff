"""Default strengths for a calibration that is not tuned. No one strength is safe for every model, so it is measured."""

from dataclasses import replace

from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from unshift.modules import shadow
from unshift.npc.calibration import Calibration
from unshift.npc.fast import NPC
from unshift.npc.mixes import tapered, uniform_mix
from unshift.npc.outputs import logits_for

_STRONGEST = 0.3
_DRIFT_BUDGET = 0.02
_SURE, _DRIFT_BUDGET_IF_SURE = 0.95, 0.03  # wide margins between the classes bear more
_TRIES = 4


def with_cautious_strengths(model: nn.Module, calibration: Calibration, clean: list[Tensor]) -> Calibration:
    """The strongest correction that hardly turns the model's outputs on these batches of clean images."""
    plain = _outputs(shadow(model), clean)
    budget = _DRIFT_BUDGET_IF_SURE if plain.softmax(1).amax(1).mean() >= _SURE else _DRIFT_BUDGET
    strength = _STRONGEST
    for _ in range(_TRIES):
        candidate = _with_strength(calibration, strength)
        drift = (1 - cosine_similarity(_outputs(NPC(model, candidate), clean), plain)).mean().nan_to_num(1).item()
        if drift <= budget:
            return candidate
        strength *= 0.97 * (budget / drift) ** 0.5  # a small drift goes with the strength's square
    return _with_strength(calibration, strength)


def _with_strength(calibration: Calibration, strength: float) -> Calibration:
    sites = zip(calibration.targets.items(), tapered(strength, len(calibration.targets)), strict=True)
    mixes = {name: uniform_mix(targets.channel, own) for (name, targets), own in sites}
    return replace(
        calibration, mixes=mixes, origin=calibration.origin.model_copy(update={"default_strength": strength})
    )


def _outputs(model: nn.Module, batches: list[Tensor]) -> Tensor:
    logits = logits_for(model, batches)
    return logits - logits.mean(1, keepdim=True)
