"""Safetensors files: read within stated limits, written atomically, with a versioned record in the metadata."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from unshift.errors import UnshiftError, first_line
from unshift.files import OutputKind, PathLike, atomic_output

MAX_HEADER_BYTES = 16 * 2**20
_CHECKSUM_SINCE = 2  # the version, in every format


@dataclass(frozen=True)
class FileFormat:
    """One kind of file that unshift stores: tensors, and a JSON record that describes them.

    It writes `version`, and reads that and every earlier one.
    """

    kind: str
    version: int
    max_bytes: int

    def write(self, path: PathLike, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
        own_copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
        metadata = {"format": self.name, "format_version": str(self.version), "record": json.dumps(record)}
        metadata["checksum"] = _checksum(own_copies, metadata["record"])
        content = safetensors.torch.save(own_copies, metadata)
        if len(content) > self.max_bytes:
            raise UnshiftError(f"Cannot write {path}: {_past_limit(len(content), self.max_bytes, self.kind)}.")
        if int.from_bytes(content[:8], "little") > MAX_HEADER_BYTES:
            raise UnshiftError(f"Cannot write {path}: its header is past the limit of {MAX_HEADER_BYTES // 2**20} MiB.")
        with atomic_output(path, self.output) as partial:
            partial.write_bytes(content)

    def read(self, path: PathLike) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors, metadata = read_tensors(path, kind=self.kind, max_bytes=self.max_bytes)
        return tensors, self.record(path, tensors, metadata)

    def record(self, path: PathLike, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> dict[str, Any]:
        """The record in a file's metadata, once the file is known to be whole, and of this kind."""
        if metadata.get("format") != self.name:
            raise UnshiftError(f"{path} is a safetensors file, but not an unshift {self.kind} file.")
        if (version := metadata.get("format_version")) not in [str(known) for known in range(1, self.version + 1)]:
            raise UnshiftError(
                f"{path} has {self.kind} format version {version}, and this release reads up to version "
                f"{self.version}; upgrade unshift."
            )
        try:
            record = json.loads(metadata["record"])
        except (KeyError, ValueError, RecursionError) as error:
            raise self.damaged(path, "its metadata cannot be read") from error
        if not isinstance(record, dict):
            raise self.damaged(path, "its metadata cannot be read")
        has_checksum = "checksum" in metadata or int(metadata["format_version"]) >= _CHECKSUM_SINCE
        if has_checksum and metadata.get("checksum") != _checksum(tensors, metadata["record"]):
            raise self.damaged(path, "its content does not match its checksum")
        return record

    def damaged(self, path: PathLike, cause: str) -> UnshiftError:
        return UnshiftError(f"The {self.kind} file {path} is damaged: {cause}.")

    @property
    def name(self) -> str:
        return f"unshift-{self.kind}"

    @property
    def output(self) -> OutputKind:
        header = rf'(?s)\A.{{8}}\{{"__metadata__":[^\0]*?"format":"{self.name}"'
        return OutputKind(f"a {self.kind} file", header.encode())


def read_tensors(path: PathLike, *, kind: str, max_bytes: int) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and metadata of any safetensors file. `kind` names it in errors."""
    path = Path(path)
    if not path.is_file():
        raise UnshiftError(f"There is no {kind} file at {path}.")
    size = path.stat().st_size
    if size > max_bytes:
        raise UnshiftError(f"Cannot read {path}: {_past_limit(size, max_bytes, kind)}.")
    with path.open("rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
    if MAX_HEADER_BYTES < header_bytes < size:
        raise UnshiftError(f"The header of {path} is past the limit of {MAX_HEADER_BYTES // 2**20} MiB.")
    try:
        with safetensors.safe_open(path, framework="pt") as opened:
            # Cloned, because a memory-mapped tensor would follow later changes to the file.
            tensors = {name: opened.get_tensor(name).clone() for name in opened.offset_keys()}
            return tensors, opened.metadata() or {}
    except (safetensors.SafetensorError, RuntimeError, ValueError, TypeError) as error:
        raise UnshiftError(f"The {kind} file {path} is damaged or not safetensors ({first_line(error)}).") from error


def _checksum(tensors: Mapping[str, Tensor], record: str) -> str:
    total = hashlib.sha256(record.encode())
    for name, tensor in sorted(tensors.items()):
        total.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        total.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()


def _past_limit(size: int, limit: int, kind: str) -> str:
    return f"its {size / 2**20:,.0f} MiB are past the limit of {limit / 2**20:,.0f} MiB for a {kind} file"
