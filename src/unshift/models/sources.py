"""From what `--model` and `--weights` say to a module with its weights."""

import copy
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import torch
from torch import nn

from unshift.errors import UnshiftError, unknown_name
from unshift.files import PathLike
from unshift.models import hub, processors, rebuilding, timm_training
from unshift.models.architectures import BUILT_IN, Built, built_in, from_factory, from_torchvision
from unshift.models.checkpoints import Notes, notes_in
from unshift.models.classes import names_in
from unshift.models.matching import load_into
from unshift.models.model import Model
from unshift.models.onnx_file import from_onnx, is_onnx
from unshift.models.pickles import PICKLE_SUFFIXES
from unshift.models.torchscript import PREFIX, from_script_module, from_torchscript
from unshift.models.weights import HUB_WEIGHTS, Weights, read_weights
from unshift.modules import shadow


def build(
    source: PathLike | nn.Module, weights: PathLike | None, size: Sequence[int] | None = None, classifier: bool = True
) -> tuple[Built, Notes]:
    """A module of our own in eval mode, with what is known about it, and what its weights' file notes.

    `size` is the height and width of its input, if the user has said. Unless `classifier`, it needs no head.
    """
    if not isinstance(source, str | os.PathLike | nn.Module):
        raise UnshiftError(f"The model must be a name, a path or a torch.nn.Module, not {type(source).__name__}.")
    if sealed := _sealed(source, weights):
        sealed.module.eval()
        return sealed, Notes()
    with torch.random.fork_rng(devices=[]):
        if not isinstance(source, nn.Module) and _is_weights_file(name := os.fspath(source), weights):
            if weights is not None:
                raise UnshiftError(f"The model {name} is a weights file already; leave out --weights.")
            stored: Weights | None = (own := read_weights(name))
            if own.record is None and _config_beside(own):
                return build(own.path.parent, None, classifier=classifier)
            built = _described_by(own)
        else:
            stored = None if weights is None else read_weights(weights)
            built = (
                _from_module(source)
                if isinstance(source, nn.Module)
                else _from_name(os.fspath(source), stored, classifier)
            )
        notes = Notes()
        if stored is not None:
            is_ours = built.config is not None and not isinstance(source, nn.Module)
            if is_ours:
                built = rebuilding.as_trained(built, stored, size)
            load_into(built.module, stored, built.name)
            built, notes = _with_weights(replace(built, weights_file=stored.path.name), stored, is_ours)
    built.module.eval()
    return built, notes


def _sealed(source: PathLike | nn.Module, weights: PathLike | None) -> Built | None:
    name = "" if isinstance(source, nn.Module) else os.fspath(source)
    if not (isinstance(source, torch.jit.ScriptModule) or name.startswith(PREFIX) or is_onnx(name)):
        return None
    if weights is not None:
        raise UnshiftError("An ONNX or TorchScript model holds its own weights; leave out --weights.")
    if name.startswith(PREFIX):
        return from_torchscript(Path(name.removeprefix(PREFIX)))
    return from_onnx(Path(name)) if name else from_script_module(source)


def _is_weights_file(name: str, weights: PathLike | None) -> bool:
    if os.path.isdir(name):  # the output of timm's training script has no config
        return name not in BUILT_IN and not Path(name, "config.json").exists()
    return os.path.isfile(name) or name.partition("#")[0].lower().endswith((".safetensors", *PICKLE_SUFFIXES))


def _described_by(stored: Weights) -> Built:
    """The architecture that a file names. A file never chooses what code is run."""
    record, again = stored.record, f"--weights {stored.path}"
    if record is None and not stored.notes.timm:
        raise UnshiftError(f"{stored.path} does not say what model it is for; use --model NAME {again}.")
    if record and not record.config:
        name = record.architecture
        if os.path.isabs(name) or PureWindowsPath(name).is_absolute():  # version 1 named a folder by its path
            if not os.path.isdir(name):
                raise UnshiftError(
                    f"{stored.path} needs the folder {name}, which has moved; use --model FOLDER {again}."
                )
        elif name not in BUILT_IN and not name.startswith("torchvision:") and (":" in name or "/" not in name):
            how = (
                f"--model {name} {again}"
                if ":" in name
                else f"load(your_{name}, weights=...), or --model module:build {again}"
            )
            raise UnshiftError(f"{stored.path} is for code of your own; use {how}.")
        return _from_name(name, stored)

    if record and record.config:
        return hub.from_config(record.architecture, record.config, classifier=record.task != "none")
    config = hub.timm_config(timm_training.model_name(stored.notes.timm or {}))
    return hub.from_config(f"timm/{config['architecture']}", config)


def _from_name(name: str, stored: Weights | None, classifier: bool = True) -> Built:
    is_folder = os.path.isdir(name) and (name not in BUILT_IN or stored is None)
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if not is_folder:
        if name in BUILT_IN:
            if stored is None:
                raise UnshiftError(f"The model {name} needs --weights; `unshift train` makes them.")
            return built_in(name, stored.in_use)
        if name.startswith("torchvision:"):
            return from_torchvision(name, stored)
        if re.search(r":[\w.]+$", name):
            return _with_own_settings(from_factory(name))

    if is_folder or "/" in name or "\\" in name:
        return hub.from_hub(name, pretrained=stored is None, classifier=classifier)
    variants = [known for known in hub.timm_ids() if known.startswith(f"timm/{name}.") or known == f"timm/{name}"]
    if variants:
        raise UnshiftError(f"Unknown model {name!r}; give its full name, such as {variants[0]!r}.")
    raise unknown_name("model", name, [*BUILT_IN, *hub.timm_ids()])


def _from_module(source: nn.Module) -> Built:
    """A copy, so that nothing done with the Model reaches the caller's module."""
    module = _unwrapped(source.plain.module if isinstance(source, Model) else source)
    own = copy.deepcopy(shadow(module))
    for weight, original in zip(own.parameters(), module.parameters(), strict=True):
        weight.requires_grad_(original.requires_grad)
    if isinstance(source, Model):
        plain = source.plain
        built = Built(plain.name, own, plain.preprocessing, [plain.classes or []], plain.task, plain.config)
        return replace(built, weights_file=plain.weights_file, learnt_from=plain.learnt_from)
    return _with_own_settings(Built(type(own).__name__, own))


def _unwrapped(module: nn.Module) -> nn.Module:
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    return _unwrapped(inner) if isinstance(inner := getattr(module, "_orig_mod", None), nn.Module) else module


def _with_own_settings(built: Built) -> Built:
    """Modules from timm carry their architecture's preprocessing, and those from transformers their class names."""
    module = _unwrapped(built.module)
    if getattr(module, "pretrained_cfg", None):
        return replace(built, module=module, preprocessing=processors.from_timm(module), assumed=True)
    names = names_in(getattr(getattr(module, "config", None), "id2label", None))
    return replace(built, module=module, classes=[names or []])


def _with_weights(built: Built, stored: Weights, may_rebuild: bool) -> tuple[Built, Notes]:
    """The architecture's class names and task are those of its stock weights, so other weights bring their own."""
    built = replace(built, learnt_from=frozenset(stored.record.learnt_from if stored.record else ()))
    if record := stored.record:
        built = replace(built, preprocessing=record.preprocessing, assumed=False)
        return replace(built, classes=[record.labels or []], task=record.task), Notes()
    if built.published:
        return built, Notes()
    notes, preprocessing = stored.notes, None
    if notes.timm:
        built = replace(built, preprocessing=(preprocessing := timm_training.preprocessing(notes.timm, built.module)))
    elif beside := _config_beside(stored):
        noted, own = notes_in(beside), None
        notes = Notes(noted.classes, noted.task)
        with suppress(UnshiftError):
            preprocessing = (own := hub.from_hub(str(stored.path.parent), pretrained=False)).preprocessing
        if own and may_rebuild and rebuilding.is_same_kind(own.config or {}, built.config or {}):
            load_into(own.module, stored, built.name)  # it may differ in what no shape shows, such as its pooling
            built = replace(built, module=own.module, config=own.config)
    is_stock = built.config is not None or built.name.startswith("torchvision:")
    classes = [*notes.classes, *(() if is_stock else built.classes)]
    built = replace(built, preprocessing=preprocessing or built.preprocessing, assumed=preprocessing is None)
    return replace(built, classes=classes, task=notes.task or built.task), notes


def _config_beside(stored: Weights) -> dict[str, object] | None:
    """The config.json that was saved with these weights, as by transformers' Trainer."""
    if stored.path.name in HUB_WEIGHTS:
        with suppress(OSError, ValueError):
            return json.loads(stored.path.with_name("config.json").read_bytes())
    return None
