"""timm and transformers models, built from their config.json. No code that comes with a model is ever run."""

import json
import os
import pickle
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line, is_out_of_memory, unknown_name
from unshift.models import processors
from unshift.models.architectures import Built
from unshift.models.blank import BlankWeights
from unshift.models.classes import names_in
from unshift.models.hub_files import HubFiles
from unshift.models.matching import load_into
from unshift.models.quiet import quiet_transformers
from unshift.models.task import NotAClassifierError
from unshift.models.weights import read_weights

# Entries that would fetch code or other weights, or tell where the model once lay.
_LEFT_OUT = re.compile(
    r"_?name_or_path|auto_map|.*_implementation.*|transformers_weights|checkpoint_path|pretrained|pretrained_cfg_overlay"
)
_OTHER_TASK = re.compile(r"\w+For\w*(Detection|Segmentation|Estimation)")
_LARGEST_ASSUMED_SIDE = 512


def from_hub(name: str, *, pretrained: bool, classifier: bool = True) -> Built:
    """A model of the Hugging Face hub, or in a folder with its layout. Unless `pretrained`, its weights are blank."""
    is_timms = name.startswith("timm/") and not Path(name).is_dir()
    if is_timms and not pretrained and _timm_knows(name):
        return from_config(name, timm_config(name[5:]))
    try:
        files = HubFiles(name)
    except UnshiftError as error:
        if is_timms and name.partition("@")[0] not in timm_ids():
            raise unknown_name("model", name, timm_ids()) from error
        raise
    shown = Path(name).resolve().name if files.is_local else name
    with _explained(name):
        config = _portable(json.loads(files.config.read_bytes()))
        weights = files.weights() if pretrained else None
        if "architecture" in config:
            return _timm(shown, config, weights, classifier)
        built = _transformers(shown, config, weights, classifier)
        return _with_processor(built, files)


def from_config(name: str, config: dict[str, Any], *, classifier: bool = True) -> Built:
    """The architecture that a config.json describes, with blank weights."""
    with _explained(name):
        return (_timm if "architecture" in config else _transformers)(name, _portable(config), None, classifier)


def _timm_knows(name: str) -> bool:
    import timm  # slow to import, and transformers' models do without it

    return name in timm_ids() or name[5:] in timm.list_models()


def timm_ids() -> list[str]:
    import timm

    return [f"timm/{name}" for name in timm.list_pretrained()]


def timm_config(name: str) -> dict[str, Any]:
    """The config.json of one of timm's own models."""
    import timm

    with _explained(name):
        if not timm.is_model(name):
            raise unknown_name("timm model", name, timm.list_models())
        return {"architecture": name.partition(".")[0], "pretrained_cfg": timm.get_pretrained_cfg(name).to_dict()}


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except UnshiftError:
        raise
    except pickle.UnpicklingError as error:
        raise UnshiftError(
            f"The weights of {name} are a pickle of more than data, which could run code, so they were not opened; "
            "save the model again with save_pretrained."
        ) from error
    except Exception as error:  # each library reports a damaged or foreign model in its own way
        if is_out_of_memory(error):
            raise
        raise UnshiftError(f"Cannot load {name} as an image classifier ({first_line(error)}).") from error


def _portable(config: dict[str, Any]) -> dict[str, Any]:
    def is_path(key: str, value: Any) -> bool:
        return isinstance(value, str) and os.path.isabs(value) and not key.isdecimal()  # a class may be "/m/01g317"

    return {
        key: _portable(value) if isinstance(value, dict) and "label" not in key else value
        for key, value in config.items()
        if not _LEFT_OUT.fullmatch(key) and not is_path(key, value)
    }


@contextmanager
def _as_folder(config: dict[str, Any]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        yield folder


def _timm(name: str, config: dict[str, Any], weights: Path | None, classifier: bool) -> Built:
    import timm

    with _as_folder(config) as folder, BlankWeights():
        module = timm.create_model(f"local-dir:{folder}", pretrained=False)
    if weights is not None:
        if classifier and not module.num_classes:
            raise _headless(name)
        load_into(module, read_weights(weights), name)
    return Built(name, module, processors.from_timm(module), [_timm_classes(module)], config=config)


def _timm_classes(module: Any) -> list[str]:
    import timm

    names = module.pretrained_cfg.get("label_names")
    if isinstance(names, dict):  # by index, with gaps
        return [str(names.get(str(output), output)) for output in range(module.num_classes)]
    if names is None and (subset := timm.data.infer_imagenet_subset(module)):
        return timm.data.ImageNetInfo(subset).label_descriptions()
    return [str(name) for name in names or ()]


def _transformers(name: str, config: dict[str, Any], weights: Path | None, classifier: bool) -> Built:
    import transformers  # slow to import

    architecture, task = str(next(iter(config.get("architectures") or ()), "")), None
    auto = transformers.AutoModelForImageClassification
    if other := _OTHER_TASK.fullmatch(architecture):
        auto, task = getattr(transformers, architecture), "none"
    elif not classifier and architecture.endswith("Model"):
        auto, task = transformers.AutoModel, "none"
    with quiet_transformers(), _as_folder(config) as folder:
        settings = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if weights is None:
            with BlankWeights():
                module = auto(settings) if other else auto.from_config(settings, trust_remote_code=False)
        else:
            module, report = auto.from_pretrained(
                weights.parent, config=settings, weights_only=True, trust_remote_code=False, output_loading_info=True
            )
            if report["missing_keys"] and task:
                raise UnshiftError(f"The file of {name} lacks weights, such as {min(report['missing_keys'])}.")
            if report["missing_keys"]:
                raise _headless(name)
    return Built(name, module.float(), classes=[names_in(module.config.id2label) or []], task=task, config=config)


def _with_processor(built: Built, files: HubFiles) -> Built:
    import transformers

    if (settings := files.find("preprocessor_config.json")) is None:
        return built
    with quiet_transformers():
        processor = transformers.AutoImageProcessor.from_pretrained(settings.parent, trust_remote_code=False)
        matched = processors.from_transformers(processor, getattr(built.module.config, "num_channels", 3))
    if matched or built.task != "none" or not getattr(processor, "image_mean", None):
        return replace(built, preprocessing=matched)
    # A detector's processor keeps each image's shape, where a batch needs one.
    side = min(_LARGEST_ASSUMED_SIDE, processor.size.get("shortest_edge") or _LARGEST_ASSUMED_SIDE)
    square = Preprocessing(size=(side, side), mean=processor.image_mean, std=processor.image_std)
    return replace(built, preprocessing=square, assumed=True)


def _headless(name: str) -> UnshiftError:
    return NotAClassifierError(
        f"{name} comes without a trained classification head; choose a model that has one, or check with --task none."
    )
