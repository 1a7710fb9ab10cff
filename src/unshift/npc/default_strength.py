"""Default strengths for a calibration that is not tuned. No one strength is safe for every model, so it is measured."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from unshift.errors import UnshiftError
from unshift.models.model import module_of, task_of
from unshift.models.task import Task
from unshift.modules import shadow
from unshift.npc.calibration import Calibration
from unshift.npc.fast import NPC
from unshift.npc.mixes import tapered, uniform_mix
from unshift.npc.observer import IMAGES_KEPT
from unshift.npc.outputs import logits_for

_STRONGEST = 0.3
_DRIFT_BUDGET = 0.01
_SURE, _DRIFT_BUDGET_IF_SURE = 0.95, 0.015  # wide margins between the classes bear more
_TRIES = 4


def with_default_strengths(model: nn.Module, calibration: Calibration, clean: list[Tensor]) -> Calibration:
    """The strongest correction that hardly turns the model's outputs on these batches of distinct clean images."""
    # A few images lie close to their own average, so they hide what the correction does to any other.
    evidence = (sum(map(len, clean)) - 1) / (IMAGES_KEPT - 1)
    return _with_strength(calibration, evidence * _borne_strength(model, calibration, clean))


def _borne_strength(model: nn.Module, calibration: Calibration, clean: list[Tensor]) -> float:
    try:
        task = task_of(model, clean[0])
    except UnshiftError:  # a regressor, a detector or a segmenter, whose scores are compared as they come
        task = Task()
    module = module_of(model)
    plain = logits_for(_WithRows(shadow(module)), task, clean)
    budget = _DRIFT_BUDGET_IF_SURE if task.confidence(plain).mean() >= _SURE else _DRIFT_BUDGET
    strength = _STRONGEST
    for _ in range(_TRIES):
        corrected = logits_for(_WithRows(NPC(module, _with_strength(calibration, strength))), task, clean)
        # One logit has no direction, so a binary model's are taken together.
        rows = 1 if task == "binary" else len(plain)
        after, before = (task.centred(logits).reshape(rows, -1) for logits in (corrected, plain))
        drift = (1 - cosine_similarity(after, before)).mean().nan_to_num(1).item()
        if drift <= budget:
            break
        strength *= 0.97 * (budget / drift) ** 0.5  # a small drift goes with the strength's square
    return strength


class _WithRows(nn.Module):
    """A detector may return a list, with any number of boxes for each image. Its last map then stands in."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Any:
        last: dict[str, Tensor] = {}

        def keep(layer: nn.Module, inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor) and output.ndim > 2 and len(output) == len(images):
                last["map"] = output

        with ExitStack() as hooks:
            for layer in self.model.modules():
                hooks.enter_context(layer.register_forward_hook(keep))
            output = self.model(images)
        return last["map"] if isinstance(output, list) and not isinstance(output[0], Tensor) else output


def _with_strength(calibration: Calibration, strength: float) -> Calibration:
    sites = zip(calibration.targets.items(), tapered(strength, len(calibration.targets)), strict=True)
    mixes = {name: uniform_mix(targets.channel, own) for (name, targets), own in sites if own}
    return replace(
        calibration, mixes=mixes, origin=calibration.origin.model_copy(update={"default_strength": strength})
    )
