"""Files from `torch.save`, opened by torch's restricted unpickler, which calls nothing that a file names.

Checkpoints hold settings and metrics beside the weights. Their types are rebuilt as the stand-ins here, and never as
themselves, so that not even NumPy's constructors run on a file's word.
"""

import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from unshift.errors import UnshiftError, first_line, is_out_of_memory

PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".tar")

_OBJECTS = {
    "argparse": "Namespace",
    "types": "SimpleNamespace",
    "builtins": "bool dict float frozenset int list range slice str tuple",
    "datetime": "date datetime timedelta timezone",
    "numpy": "dtype ndarray",
    "omegaconf.base": "ContainerMetadata Metadata",
    "omegaconf.dictconfig": "DictConfig",
    "omegaconf.listconfig": "ListConfig",
    "omegaconf.nodes": "AnyNode BooleanNode FloatNode IntegerNode PathNode StringNode",
    "pathlib": "Path PosixPath PurePosixPath PureWindowsPath WindowsPath",
    "pathlib._local": "Path PosixPath PurePosixPath PureWindowsPath WindowsPath",
    "torch.torch_version": "TorchVersion",
    "typing": "Any",
}
_MAPPINGS = (
    "easydict.EasyDict",
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning.pytorch.utilities.parsing.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
    "yacs.config.CfgNode",
)


class StandIn:
    """An object of a harmless type, as the data that its class would have been given."""

    state: Any = None
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> Self:
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def value(self) -> Any:
        """The object's attributes."""
        return self.state


class _Array(StandIn):
    def value(self) -> Any:
        """A flat list of the array's items."""
        *_, dtype, _, content = self.state
        return content if isinstance(content, list) else _items(dtype, content)


class _Scalar(StandIn):
    def value(self) -> Any:
        return _items(*self.arguments)[0]


def is_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(9)
    is_safetensors = start[8:] == b"{"
    return not is_safetensors and (start.startswith((b"PK\3\4", b"\x80")) or path.suffix.lower() in PICKLE_SUFFIXES)


def read_pickle(path: Path, max_bytes: int) -> Any:
    """The file's tensors, on the CPU, in containers that may hold `StandIn`s."""
    try:
        if _unpacked_size(path) > max_bytes:
            raise UnshiftError(f"Cannot read {path}: it is past the limit of {max_bytes // 2**20:,} MiB for weights.")
        with torch.serialization.safe_globals(_stand_ins()), warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore")  # about the pickle protocol, ahead of an error
            return torch.load(file, map_location="cpu", weights_only=True)
    except (UnshiftError, PermissionError):
        raise
    except Exception as error:  # damage shows as many types of error
        if is_out_of_memory(error):
            raise
        raise unreadable(path, error) from error


def unreadable(path: Path | str, error: Exception) -> UnshiftError:
    """Why `torch.load` refused a file, without its advice to turn the protection off."""
    if "TorchScript" in str(error):
        return UnshiftError(
            f"{path} is a TorchScript program, whose layers cannot be reached; if you trust it, convert it with "
            "torch.save(torch.jit.load(path).state_dict(), 'weights.pt')."
        )
    if isinstance(error, pickle.UnpicklingError):
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        return UnshiftError(
            f"{path} is {f'a pickle of {named[1]}' if named else 'damaged, or a pickle of more than data'}, which "
            "could run code, so it was not opened; save the model's state_dict() alone or, if you trust the file, "
            "convert it with safetensors.torch.save_model(torch.load(path, weights_only=False), 'model.safetensors')."
        )
    return UnshiftError(f"The weights file {path} is damaged or not a PyTorch checkpoint ({first_line(error)}).")


def _unpacked_size(path: Path) -> int:
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return sum(entry.file_size for entry in archive.infolist())


def _stand_ins() -> list[Any]:
    """Pairs of a stand-in and the name that it answers to."""
    objects = [f"{module}.{name}" for module, names in _OBJECTS.items() for name in names.split()]
    for family in (torch.nn.modules.loss, torch.optim, torch.optim.lr_scheduler):  # often saved whole
        kinds = [kind for kind in vars(family).values() if isinstance(kind, type)]
        objects += [f"{kind.__module__}.{kind.__name__}" for kind in kinds if family.__name__ in kind.__module__]
    pairs: list[Any] = [(StandIn, name) for name in objects] + [(OrderedDict, name) for name in _MAPPINGS]
    for numpy in ("numpy.core.multiarray", "numpy._core.multiarray"):
        pairs += [(_Array, f"{numpy}._reconstruct"), (_Scalar, f"{numpy}.scalar")]
    return [*pairs, (_without_default, "collections.defaultdict")]


def _without_default(*_: Any) -> dict[Any, Any]:
    return {}


def _items(dtype: StandIn, content: bytes) -> list[Any]:
    return np.frombuffer(content, f"{dtype.state[1]}{dtype.arguments[0]}").tolist()
