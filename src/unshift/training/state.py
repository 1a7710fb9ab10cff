"""The file from which a killed run resumes."""

import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from unshift.errors import UnshiftError, first_line
from unshift.files import PathLike, check_writable
from unshift.tensorfile import FileFormat

STATE_FILE = FileFormat("run-state", version=2, max_bytes=8 * 2**30)
SECONDS_BETWEEN_SAVES = 10.0
_QUICK_SAVE = 0.25  # seconds. After a slower one, the wait is longer in proportion.

Part = nn.Module | Optimizer | torch.Generator | Tensor


class RunState:
    """Saves and restores the named parts of a run, with JSON `notes` such as the step reached.

    `settings` holds all that decides the run's result: a file left by other settings is refused. Without a path,
    nothing is stored. An optimiser's learning rate is not stored, so set it from the step.
    `added` are settings that an earlier release's file may lack, and resume all the same.
    """

    def __init__(self, path: PathLike | None, settings: Mapping[str, Any], added: Mapping[str, Any] = {}) -> None:
        self.path = None if path is None else Path(path)
        self._settings = json.loads(json.dumps({**settings, **added}))
        self._added = {key: self._settings[key] for key in added}
        self._saved_at, self._patience = time.monotonic(), 1.0
        if self.path is not None:
            check_writable(self.path)

    @property
    def due(self) -> bool:
        """Whether enough work has been done since the last save to be worth another."""
        return self.path is not None and time.monotonic() - self._saved_at >= self._patience * SECONDS_BETWEEN_SAVES

    def save(self, parts: Mapping[str, Part], notes: Mapping[str, Any]) -> None:
        if self.path is None:
            return
        started = time.monotonic()
        tensors = {f"{name}/{key}": value for name, part in parts.items() for key, value in _tensors_of(part).items()}
        STATE_FILE.write(self.path, tensors, {"settings": self._settings, "notes": notes})
        self._saved_at = time.monotonic()
        self._patience = max(1.0, (self._saved_at - started) / _QUICK_SAVE)

    def restore(self, parts: Mapping[str, Part]) -> dict[str, Any] | None:
        """Load the parts in place and return the notes, or None if there is nothing to resume."""
        if self.path is None or not self.path.exists():
            return None
        try:
            tensors, record = STATE_FILE.read(self.path)
        except UnshiftError as error:
            raise UnshiftError(f"{first_line(error)}; delete it to start the run again.") from error
        settings, notes = record.get("settings"), record.get("notes")
        if not isinstance(settings, dict) or not isinstance(notes, dict):
            raise STATE_FILE.damaged(self.path, "it lacks its settings; delete it to start the run again")
        settings |= {key: value for key, value in self._added.items() if key not in settings}
        if changed := [key for key in settings | self._settings if settings.get(key) != self._settings.get(key)]:
            raise UnshiftError(
                f"{self.path} holds an unfinished run that differs in {', '.join(changed)}: "
                "repeat that run's settings, or delete the file to start again."
            )
        try:
            for name, part in parts.items():
                prefix = f"{name}/"
                _load(part, {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)})
        except (KeyError, IndexError, RuntimeError, ValueError) as error:
            cause = f"its tensors do not fit the run ({first_line(error)}); delete it to start again"
            raise STATE_FILE.damaged(self.path, cause) from error
        return notes

    def stored_settings(self) -> Any:
        """Those of the file, or None if `restore` would not get that far."""
        with suppress(UnshiftError):
            return STATE_FILE.read(self.path)[1].get("settings") if self.path and self.path.exists() else None
        return None

    def discard(self) -> None:
        if self.path is not None:
            self.path.unlink(missing_ok=True)


def digest(tensors: Iterable[Tensor]) -> str:
    """A short fingerprint of weights or data, for a run's settings."""
    total = hashlib.sha256()
    for tensor in tensors:
        total.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()[:16]


def _tensors_of(part: Part) -> Mapping[str, Tensor]:
    if isinstance(part, nn.Module):
        return part.state_dict()
    if isinstance(part, Optimizer):
        state = part.state_dict()["state"]
        return {f"{index}/{key}": value for index, kept in state.items() for key, value in kept.items()}
    return {"value": part.get_state() if isinstance(part, torch.Generator) else part}


def _load(part: Part, tensors: Mapping[str, Tensor]) -> None:
    if isinstance(part, nn.Module):
        part.load_state_dict(tensors)
    elif isinstance(part, Optimizer):
        state: dict[int, dict[str, Tensor]] = {}
        weights = [weight for group in part.param_groups for weight in group["params"]]
        for name, value in tensors.items():
            index, key = name.split("/")
            # A fused optimiser pairs values by their place in memory, and a file does not keep channels last.
            if value.shape == (weight := weights[int(index)]).shape:
                value = torch.empty_like(weight, dtype=value.dtype, device="cpu").copy_(value)
            state.setdefault(int(index), {})[key] = value
        part.load_state_dict(part.state_dict() | {"state": state})
    elif isinstance(part, torch.Generator):
        part.set_state(tensors["value"])
    else:
        part.detach().copy_(tensors["value"].view(part.shape))
