"""transformers renames its modules between releases. A calibration follows them if the weights are the same."""

from dataclasses import replace

import torch
from torch import nn

from unshift.modules import placement
from unshift.npc.calibration import Calibration
from unshift.npc.fingerprint import fingerprint, same_values
from unshift.sites import Interceptor, find_calls


def named_as_in(model: nn.Module, calibration: Calibration) -> Calibration:
    """The calibration with this model's names for its sites, or as it is if the two differ by more than names."""
    origin = calibration.origin
    if not type(model).__module__.startswith("transformers.") or origin.weights.keys() <= model.state_dict().keys():
        return calibration
    weights = fingerprint(model)
    if not same_values(origin.weights, weights):
        return calibration
    calls = find_calls(Interceptor(model), torch.zeros(1, *origin.image_shape).to(*placement(model)))
    layouts = {name: layout for name, layout in calls.items() if layout}
    if list(layouts.values()) != [targets.layout for targets in calibration.targets.values()]:
        return calibration
    names = dict(zip(calibration.sites, layouts, strict=True))
    others = tuple(name for name in calls if name not in layouts)
    return replace(
        calibration,
        origin=origin.model_copy(update={"weights": weights, "other_calls": others}),
        targets={names[name]: targets for name, targets in calibration.targets.items()},
        mixes={names.get(name, name): mix for name, mix in calibration.mixes.items()},
    )
