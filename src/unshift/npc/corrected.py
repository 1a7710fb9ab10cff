"""What every corrected model does: check the calibration, intercept its sites, and refuse to miss one."""

import math
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from unshift.errors import UnshiftError, unknown_name
from unshift.models.model import Model, module_of
from unshift.modules import require_eager
from unshift.npc.calibration import Calibration
from unshift.npc.fingerprint import named_as_in, require_match
from unshift.sites import Activation, Interceptor, Visitor, is_function_call


class CorrectedModel(nn.Module):
    def __init__(self, model: nn.Module, calibration: Calibration, corrected: Collection[str]) -> None:
        super().__init__()
        self._interceptor = Interceptor(module_of(model), corrected)
        self._known = frozenset([*calibration.sites, *calibration.origin.other_calls])
        self._shapes = {
            name: (site.layout, len(site.channel)) for name, site in calibration.targets.items() if name in corrected
        }
        # For export, which is given this module alone.
        described = model if isinstance(model, Model) else calibration
        self.preprocessing, self.classes, self.task = described.preprocessing, described.classes, described.task
        self.training = False

    def _run(self, correct: Visitor, *args: Any, **kwargs: Any) -> Any:
        """The model's output, with `correct` in the place of each corrected site's activation."""
        reached = []

        def visit(name: str, value: Tensor, activation: Activation) -> Tensor:
            if name not in self._shapes:
                if name not in self._known and value.ndim > 2:
                    raise UnshiftError(
                        f"The model reached {name}, a site that calibration never saw; "
                        "calibrate with images that take this branch too."
                    )
                return activation.apply(value)
            reached.append(name)
            ((batch_axis, channel_axis), channels), shape = self._shapes[name], value.shape
            if len(shape) <= max(batch_axis, channel_axis, 2) or shape[channel_axis] != channels:
                raise UnshiftError(f"{name} has shape {tuple(shape)}, not the calibration's {channels} channels.")
            # A map that shrinks to one position at this image size has no distribution.
            is_single = math.prod(shape) <= shape[batch_axis] * channels
            return activation.apply(value) if is_single else correct(name, value, activation)

        output = self._interceptor(visit, *args, **kwargs)
        if torch.compiler.is_compiling():
            for name in self._shapes:
                if is_function_call(name) and name not in reached:
                    raise UnshiftError(f"Tracing hides the call {name} from unshift; use an activation module there.")
        return output


def for_model(model: nn.Module, calibration: Calibration) -> Calibration:
    """The calibration as this model needs it. One that was made for other weights is refused."""
    require_eager(model)
    model = module_of(model)
    if not isinstance(calibration, Calibration):
        raise UnshiftError(f"Expected a Calibration, not {type(calibration).__name__}; Calibration.load reads a file.")
    calibration = named_as_in(model, calibration)
    require_match(calibration.origin.weights, model)
    return calibration


def chosen_sites(calibration: Calibration, sites: Iterable[str] | None) -> list[str]:
    names = calibration.sites if sites is None else list(sites)
    for name in names:
        if name not in calibration.targets:
            raise unknown_name("site", name, calibration.sites)
    return [name for name in calibration.sites if name in names]
