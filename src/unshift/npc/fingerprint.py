"""Which weights a calibration belongs to."""

import zlib
from dataclasses import replace

import torch
from torch import Tensor, nn

from unshift.errors import UnshiftError
from unshift.modules import placement
from unshift.npc.calibration import Calibration
from unshift.npc.record import Checksum, Fingerprint
from unshift.sites import Interceptor, find_calls


def fingerprint(model: nn.Module) -> Fingerprint:
    return {
        name: Checksum(shape=tuple(tensor.shape), rounded=(_crc(tensor, torch.float16), _crc(tensor, torch.bfloat16)))
        for name, tensor in model.state_dict().items()
        if isinstance(tensor, Tensor) and tensor.is_floating_point()
    }


def require_match(expected: Fingerprint, model: nn.Module) -> None:
    found = fingerprint(model)
    if missing := [name for name in expected if name not in found]:
        raise _mismatch("another architecture", f"the model lacks {_some(missing)}")
    if extra := [name for name in found if name not in expected]:
        raise _mismatch("another architecture", f"it does not know the model's {_some(extra)}")
    for name, checksum in expected.items():
        if found[name].shape != checksum.shape:
            raise _mismatch("another architecture", f"{name} has shape {found[name].shape}, not {checksum.shape}")
    if changed := [name for name, checksum in expected.items() if not checksum.matches(found[name])]:
        raise _mismatch("other weights", f"the values differ in {_some(changed)}")


def named_as_in(model: nn.Module, calibration: Calibration) -> Calibration:
    """The calibration with this model's names for its sites, or as it is if the two differ by more than names.

    transformers renames its modules between releases.
    """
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
        deviations={names.get(name, name): each for name, each in calibration.deviations.items()},
    )


def same_values(one: Fingerprint, other: Fingerprint) -> bool:
    """Whether the two hold the same tensors, under any names."""

    def tensors(weights: Fingerprint, rounding: int) -> list[tuple[tuple[int, ...], int]]:
        return sorted((checksum.shape, checksum.rounded[rounding]) for checksum in weights.values())

    return any(tensors(one, rounding) == tensors(other, rounding) for rounding in (0, 1))


def _crc(tensor: Tensor, dtype: torch.dtype) -> int:
    return zlib.crc32(tensor.detach().to(dtype).cpu().contiguous().view(torch.int16).numpy().data)


def _some(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more tensors" if len(names) > 1 else "")


def _mismatch(made_for: str, difference: str) -> UnshiftError:
    return UnshiftError(f"The calibration was made for {made_for}: {difference}; calibrate this model instead.")
