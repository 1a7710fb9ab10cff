"""TorchScript programs. Opening one runs its code, so a file is opened only where the user has named it as such."""

import copy
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unshift.errors import UnshiftError, first_line, is_out_of_memory
from unshift.models.architectures import Built
from unshift.models.identity import module_identity
from unshift.models.pickles import require_whole
from unshift.models.sealed import Sealed, Taps, tapped
from unshift.models.weights import WEIGHTS

PREFIX = "torchscript:"


class Scripted(Sealed):
    def __init__(self, program: Any, content: bytes) -> None:
        first = next((weight for weight in program.parameters() if weight.ndim == 4), None)
        super().__init__("a TorchScript program", content, 3 if first is None else first.shape[1])
        program.eval().float()
        # In a function, so that it is no submodule, and copies of this module share it.
        self._program = lambda device: program.to(device)

    def forward(self, images: Tensor) -> Any:
        return self._program(images.device)(images)

    def tapped(self, images: Tensor) -> tuple[Any, Taps]:
        with torch.jit.optimized_execution(False):  # fused operators would hide the head
            return tapped(self._program(images.device), images)


def from_torchscript(path: Path) -> Built:
    if not path.is_file():
        raise UnshiftError(f"There is no TorchScript file at {path}.")
    require_whole(path, WEIGHTS.max_bytes)
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # torch calls it deprecated
            program = torch.jit.load(file, map_location="cpu")
    except Exception as error:  # damage shows as many types of error
        if is_out_of_memory(error):
            raise
        raise UnshiftError(f"{path} is damaged or not a TorchScript program ({first_line(error)}).") from error
    return Built(path.name, Scripted(program, path.read_bytes()))


def from_script_module(module: Any) -> Built:
    """A frozen module's weights are constants of its code."""
    code, constants = module.code_with_constants
    values = [
        each.cpu().float().numpy().tobytes() for each in constants.const_mapping.values() if torch.is_tensor(each)
    ]
    content = b"".join([code.encode(), module_identity(module).encode(), *values])
    return Built(getattr(module, "original_name", "TorchScript"), Scripted(copy.deepcopy(module), content))
