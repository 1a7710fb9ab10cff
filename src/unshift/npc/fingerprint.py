"""Which weights a calibration belongs to."""

import zlib

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from unshift.errors import UnshiftError


class Checksum(BaseModel):
    """One tensor's checksums after rounding to float16 and to bfloat16, so that a model still matches when cast."""

    shape: tuple[int, ...]
    rounded: tuple[int, int]

    def matches(self, other: "Checksum") -> bool:
        return any(ours == theirs for ours, theirs in zip(self.rounded, other.rounded, strict=True))


Fingerprint = dict[str, Checksum]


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
