"""Files from `torch.save`, opened by torch's restricted unpickler, which calls nothing that a file names.

Checkpoints hold settings, transforms and metrics beside the weights. Their types are rebuilt as the stand-ins here, and
never as themselves, so that not even NumPy's constructors run on a file's word.
"""

import pickle
import pickletools
import re
import warnings
import zipfile
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections import OrderedDict
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch

from unshift.errors import UnshiftError, first_line, is_out_of_memory

PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".tar")

# Where a file calls one of these, it is to rebuild a value. Any other call may be all that the file is for.
_REBUILDS_DATA = re.compile(
    r"builtins\.(bool|dict|float|frozenset|getattr|int|list|range|slice|str|tuple)|"
    r"(argparse|collections|copyreg|datetime|decimal|fractions|functools|pathlib|re|types|typing|uuid|"
    r"albumentations|fastai|fastcore|mmengine|numpy|omegaconf|timm|torch|torchvision|transformers)\..+"
)
_MAPPINGS = re.compile(r".+\.(AttributeDict|CfgNode|ConfigDict|EasyDict)")
_LEGACY_PICKLES = 4  # three of a header, then the checkpoint


class StandIn:
    """An object of any type, as the data that its class would have been given."""

    name: ClassVar[str] = ""  # of that class or function, with its module
    called: ClassVar[bool] = False
    state: Any = None
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> Self:
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __init__(self, *_: Any) -> None:
        type(self).called = True  # an ordinary object is restored without this

    def __setstate__(self, state: Any) -> None:
        self.state = state

    @property
    def attributes(self) -> dict[str, Any]:
        return self.state if isinstance(self.state, dict) else {}

    @property
    def is_module(self) -> bool:
        return all(isinstance(self.attributes.get(part), dict) for part in ("_parameters", "_buffers", "_modules"))

    def value(self) -> Any:
        """The object's attributes, or the items of a NumPy array or scalar."""
        if re.fullmatch(r"numpy\..*\._reconstruct", self.name):
            *_, dtype, _, content = self.state
            return content if isinstance(content, list) else _items(dtype, content)
        return _items(*self.arguments)[0] if re.fullmatch(r"numpy\..*\.scalar", self.name) else self.state


def is_pickle(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(9)
    is_safetensors = start[8:] == b"{"
    return not is_safetensors and (start.startswith((b"PK\3\4", b"\x80")) or path.suffix.lower() in PICKLE_SUFFIXES)


def read_pickle(path: Path, max_bytes: int) -> Any:
    """The file's tensors, on the CPU, in containers that may hold `StandIn`s."""
    require_whole(path, max_bytes)
    try:
        stand_ins = {name: _stand_in(name) for name in _names_in(path)}
        allowed: list[Any] = [(stand_in, name) for name, stand_in in stand_ins.items()]
        with torch.serialization.safe_globals(allowed), warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore")  # about the pickle protocol, ahead of an error
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # damage shows as many types of error
        if is_out_of_memory(error):
            raise
        raise unreadable(path, error) from error
    if isinstance(checkpoint, StandIn) and checkpoint.is_module:
        raise UnshiftError(
            f"{path} is a whole pickled {checkpoint.name}, which could run code, so it was not opened; save the "
            "model's state_dict() alone or, if you trust the file, convert it with "
            f"safetensors.torch.save_model({_trusting(path)}, 'model.safetensors')."
        )
    for name, stand_in in stand_ins.items():
        if getattr(stand_in, "called", False) and not _REBUILDS_DATA.fullmatch(name):
            raise _more_than_data(path, name)
    return checkpoint


def require_whole(path: Path, max_bytes: int) -> None:
    """Refuse a file that is too large, or that does not match the checksums of its zip, which torch never reads."""
    try:
        is_zip = zipfile.is_zipfile(path)
        entries = _entries(path) if is_zip else []
        if max(path.stat().st_size, sum(entry.file_size for entry in entries)) > max_bytes:
            raise UnshiftError(f"Cannot read {path}: it is past the limit of {max_bytes // 2**20:,} MiB for weights.")
        if len({entry.CRC for entry in entries}) > 1:  # torch can be told to write none
            with zipfile.ZipFile(path) as archive:
                if archive.testzip() is not None:
                    raise UnshiftError(f"The weights file {path} is damaged: it does not match its checksums.")
    except (UnshiftError, PermissionError):
        raise
    except Exception as error:  # as above
        raise _damaged(path, error) from error


def unreadable(path: Path, error: Exception) -> UnshiftError:
    """Why `torch.load` refused a file, without its advice to turn the protection off."""
    if "TorchScript" in str(error):
        return UnshiftError(
            f"{path} is a TorchScript program, which could run code, so it was not opened; if you trust it, give "
            f"--model torchscript:{path}, or convert it with "
            f"torch.save(torch.jit.load({str(path)!r}, 'cpu').state_dict(), 'weights.pt')."
        )
    # A stand-in cannot serve as a tensor's type, for one.
    if isinstance(error, pickle.UnpicklingError | TypeError | AttributeError):
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        return _more_than_data(path, named[1] if named else "more than data")
    return _damaged(path, error)


def _more_than_data(path: Path, what: str) -> UnshiftError:
    return UnshiftError(
        f"{path} is a pickle of {what}, which could run code, so it was not opened; save the model's state_dict() "
        "alone or, if you trust the file, convert it with torch.save(torch.utils._pytree.tree_map(lambda x: "
        "x.state_dict() if hasattr(x, 'named_parameters') else x.as_subclass(torch.Tensor) if torch.is_tensor(x) "
        f"else x if type(x) in (str, int, float) else None, {_trusting(path)}), 'weights.pt')."
    )


def _trusting(path: Path) -> str:
    return f"torch.load({str(path)!r}, 'cpu', weights_only=False)"


def _damaged(path: Path, error: Exception) -> UnshiftError:
    return UnshiftError(f"The weights file {path} is damaged or not a PyTorch checkpoint ({first_line(error)}).")


def _entries(path: Path) -> list[zipfile.ZipInfo]:
    with zipfile.ZipFile(path) as archive:
        return archive.infolist()


def _names_in(path: Path) -> set[str]:
    """The classes and functions that the file names, as torch spells them."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            entry: Any = archive.getinfo(f"{archive.namelist()[0].partition('/')[0]}/data.pkl")
            entry.CRC = None  # checked already, if the file has one
            content = archive.read(entry)
        named = {name for operation, name, _ in pickletools.genops(content) if operation.name == "GLOBAL"}
    else:
        named = set()
        with path.open("rb") as file:
            for _ in range(_LEGACY_PICKLES):
                if file.peek(1):
                    named |= {name for operation, name, _ in pickletools.genops(file) if operation.name == "GLOBAL"}
    pairs = (str(name).partition(" ")[::2] for name in named)
    return {".".join(NAME_MAPPING.get(pair) or (IMPORT_MAPPING.get(pair[0], pair[0]), pair[1])) for pair in pairs}


def _stand_in(name: str) -> Any:
    """torch takes its own, where it has one. It adds items only to real dicts and lists."""
    if _MAPPINGS.fullmatch(name):
        return OrderedDict
    containers: dict[str, Any] = {"collections.defaultdict": lambda *_: {}, "collections.deque": lambda *_: []}
    return containers.get(name) or type("StandIn", (StandIn,), {"name": name})


def _items(dtype: StandIn, content: bytes) -> list[Any]:
    return np.frombuffer(content, f"{dtype.state[1]}{dtype.arguments[0]}").tolist()
