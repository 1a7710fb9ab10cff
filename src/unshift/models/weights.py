"""Weights files: safetensors and checkpoints from anywhere, and our own, which also say what model they are for."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from torch import Tensor

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line
from unshift.files import PathLike
from unshift.models.checkpoints import Notes, evaluated_prefix, notes_in, tensors_in
from unshift.models.pickles import is_pickle, read_pickle
from unshift.tensorfile import FileFormat, read_tensors

WEIGHTS = FileFormat("weights", version=3, max_bytes=8 * 2**30)

#: Where a folder in the layout of the Hugging Face hub keeps its weights, the preferred name first.
HUB_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_TIMM_CHECKPOINTS = ("model_best.pth.tar", "last.pth.tar")
_COMPUTED = "computed/"


class WeightsRecord(BaseModel):
    architecture: str  # as `--model` takes it, unless there is a `config`
    preprocessing: Preprocessing
    labels: list[str] | None
    task: Literal["multiclass", "binary", "multilabel", "none"] | None = None  # since version 2; "none" since 3
    config: dict[str, Any] | None = None  # since version 2: the config.json that builds a timm or transformers model
    learnt_from: list[str] = []  # since version 3


@dataclass(frozen=True)
class Weights:
    path: Path
    state: dict[str, Tensor]
    record: WeightsRecord | None = None  # None in a file that unshift did not write
    notes: Notes = field(default_factory=Notes)
    prefix: str = ""  # of the tensors to use, by the word of the library that wrote them, or of the user
    asked_for: bool = False  # it is the user's
    loose: frozenset[str] = frozenset()  # the tensors that lie in a checkpoint, and in no state dict
    computed: dict[str, Tensor] = field(default_factory=dict)  # what pruned and parametrised layers make of theirs

    @property
    def in_use(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.state.items() if name.startswith(self.prefix)}

    def describe(self) -> dict[str, Any]:
        noted: dict[str, Any] = {"architecture": None, "labels": next(iter(self.notes.classes), None)}
        record = self.record.model_dump(mode="json", exclude={"config"}) if self.record else noted
        if self.record:
            record["learnt_from"] = len(self.record.learnt_from)
        return record | {"tensors": len(self.state), "values": sum(tensor.numel() for tensor in self.state.values())}


def write_weights(
    path: PathLike, state: Mapping[str, Tensor], computed: Mapping[str, Tensor], record: WeightsRecord
) -> None:
    tensors = {**state, **{_COMPUTED + name: tensor for name, tensor in computed.items()}}
    WEIGHTS.write(path, tensors, record.model_dump(mode="json"))


def read_weights(path: PathLike) -> Weights:
    """A file, an index of shards, or a folder that holds one. `FILE#KEY` is the part of a file under that key."""
    file, _, key = os.fspath(path).rpartition("#")
    if not os.path.exists(path) and os.path.isfile(file):
        return _part(read_weights(file), key)
    path = weights_in(Path(path)) if os.path.isdir(path) else Path(path)
    if not path.is_file():
        raise UnshiftError(f"There is no weights file at {path}.")
    if not path.name.endswith(".index.json"):
        return _read_file(path)
    shards = [path.with_name(name) for name in shard_names(path)]
    require_within_limit(shards, str(path))
    return Weights(path, {name: tensor for shard in shards for name, tensor in _read_file(shard).state.items()})


def weights_in(folder: Path) -> Path:
    """The weights in a folder that transformers, timm or timm's training script saved."""
    for name in (*HUB_WEIGHTS, *_TIMM_CHECKPOINTS):
        if (folder / name).is_file():
            return folder / name
    raise UnshiftError(
        f"The folder {folder} has no model.safetensors or pytorch_model.bin; give a file with --weights."
    )


def shard_names(index: Path) -> list[str]:
    try:
        return sorted({Path(name).name for name in json.loads(index.read_bytes())["weight_map"].values()})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise WEIGHTS.damaged(index, f"it does not list its shards ({first_line(error)})") from error


def require_within_limit(files: list[Path], name: str) -> None:
    if absent := [file.name for file in files if not file.is_file()]:
        raise UnshiftError(f"The weights of {name} lack their part {absent[0]}.")
    if sum(file.stat().st_size for file in files) > WEIGHTS.max_bytes:
        raise UnshiftError(f"The weights of {name} are past the limit of {WEIGHTS.max_bytes // 2**20:,} MiB.")


def _read_file(path: Path) -> Weights:
    if is_pickle(path):
        return _read_checkpoint(path)
    state, metadata = read_tensors(path, kind=WEIGHTS.kind, max_bytes=WEIGHTS.max_bytes)
    if not metadata.get("format", "").startswith("unshift-"):
        return Weights(path, {_eager(name): tensor for name, tensor in state.items()})
    try:
        record = WeightsRecord.model_validate(WEIGHTS.record(path, state, metadata))
    except ValidationError as error:
        raise WEIGHTS.damaged(path, "its description of the model is not valid") from error
    computed = {name.removeprefix(_COMPUTED): state.pop(name) for name in list(state) if name.startswith(_COMPUTED)}
    return Weights(path, state, record, computed=computed)


def _read_checkpoint(path: Path) -> Weights:
    checkpoint = read_pickle(path, WEIGHTS.max_bytes)
    state, loose = tensors_in(checkpoint)
    if not state:
        raise UnshiftError(f"{path} holds no state dict; save one with torch.save(model.state_dict(), path).")
    if max(tensor.numel() * tensor.element_size() for tensor in state.values()) > WEIGHTS.max_bytes:
        raise WEIGHTS.damaged(path, "a tensor claims more values than the file holds")
    notes = notes_in(checkpoint)
    if notes.timm and notes.timm.get("split_bn"):  # in eval mode, timm uses only the main BatchNorm
        state = {name: tensor for name, tensor in state.items() if ".aux_bn." not in name}
    state = {_eager(name): tensor for name, tensor in state.items()}
    return Weights(path, state, notes=notes, prefix=evaluated_prefix(checkpoint), loose=loose)


def _eager(name: str) -> str:
    return name.replace("_orig_mod.", "")  # from torch.compile


def _part(whole: Weights, key: str) -> Weights:
    part = replace(whole, prefix=_eager(key and f"{key}."), asked_for=True)
    if not part.in_use:
        raise UnshiftError(f"{whole.path} has no weights under {key!r}.")
    return part
