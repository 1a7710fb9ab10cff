"""timm and transformers models, from the Hugging Face hub or from a folder in its layout."""

import json
import math
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, LocalEntryNotFoundError
from PIL import Image

from unshift.data.labels import imagenet_classes
from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line, import_extra, unknown_name
from unshift.models.architectures import Built
from unshift.models.weights import WEIGHTS

_WEIGHTS_FILE = "model.safetensors"


def from_hub(name: str, *, pretrained: bool) -> Built:
    """Never runs code or opens a pickle that comes with the model."""
    config_file = _fetch(name, "config.json")
    if pretrained and _fetch(name, _WEIGHTS_FILE).stat().st_size > WEIGHTS.max_bytes:
        raise UnshiftError(f"The weights of {name} are past the limit of {WEIGHTS.max_bytes // 2**20:,} MiB.")
    try:
        build = _timm if "architecture" in json.loads(config_file.read_bytes()) else _transformers
        return build(name, config_file.parent, pretrained)
    except UnshiftError:
        raise
    except Exception as error:  # each library reports a damaged or foreign model in its own way
        raise UnshiftError(f"Cannot load {name} as an image classifier ({first_line(error)}).") from error


def timm_ids() -> list[str]:
    return [f"timm/{name}" for name in timm.list_pretrained()]


def _fetch(name: str, file: str) -> Path:
    missing = f"The model {name} has no {file}"
    if file == _WEIGHTS_FILE:
        missing += "; pickled weights are never opened, so convert them with safetensors.torch.save_model"
    if Path(name).is_dir():
        if not (Path(name) / file).is_file():
            raise UnshiftError(f"{missing}.")
        return Path(name) / file
    try:
        # A cached model needs no network, and stays the one that its calibration was made for.
        cached = huggingface_hub.try_to_load_from_cache(name, file)
        return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(name, file))
    except HFValidationError as error:
        raise UnshiftError(f"The model {name} is neither a folder nor a Hugging Face id.") from error
    except Exception as error:  # the hub's client passes on its HTTP library's errors
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            raise UnshiftError(f"{missing}.") from error
        if name.startswith("timm/") and name not in timm_ids():
            raise unknown_name("model", name, timm_ids()) from error
        cause = first_line(error.__cause__ or error)
        raise UnshiftError(
            f"Cannot download {name} from the Hugging Face hub; check the name and the network ({cause})."
        ) from error


def _timm(name: str, folder: Path, pretrained: bool) -> Built:
    model = timm.create_model(f"local-dir:{folder}", pretrained=pretrained)
    config = timm.data.resolve_model_data_config(model)
    size = config["input_size"][1:]
    preprocessing = Preprocessing(
        size=size,
        short_side=None if config["crop_mode"] == "squash" else math.floor(max(size) / config["crop_pct"]),
        mean=config["mean"],
        std=config["std"],
        interpolation=config["interpolation"],
    )
    labels = model.pretrained_cfg.get("label_names")
    if labels is None and model.num_classes == 1000:  # timm's convention
        labels = list(imagenet_classes().values())
    if pretrained and not model.num_classes:
        raise _headless(name)
    return Built(model, preprocessing, labels)


def _transformers(name: str, folder: Path, pretrained: bool) -> Built:
    transformers = import_extra("transformers", "transformers")
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    auto = transformers.AutoModelForImageClassification
    if pretrained:
        model, report = auto.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
        if report["missing_keys"]:
            raise _headless(name)
    else:
        model = auto.from_config(transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False))
    labels = [label for _, label in sorted(model.config.id2label.items())]
    unnamed = labels == [f"LABEL_{output}" for output in range(len(labels))]

    preprocessing = None
    if not Path(name).is_dir() or (folder / "preprocessor_config.json").is_file():
        settings = _fetch(name, "preprocessor_config.json").parent
        preprocessing = _from_processor(
            transformers.AutoImageProcessor.from_pretrained(settings, trust_remote_code=False)
        )
    return Built(model.float(), preprocessing, None if unnamed else labels)


def _from_processor(processor: Any) -> Preprocessing | None:
    """None for a processor that does more than resize, crop and normalise."""
    settings = processor.to_dict()
    if settings.get("do_flip_channel_order") or not math.isclose(settings.get("rescale_factor", 1 / 255), 1 / 255):
        return None
    resized = settings["size"]
    short_side = resized.get("shortest_edge")
    if settings.get("do_center_crop"):
        size = settings["crop_size"]["height"], settings["crop_size"]["width"]
        short_side = short_side or resized["height"]
    elif short_side:  # ConvNeXt's and ResNet's processor, which stretches from 384 up
        size = short_side, short_side
        short_side = int(short_side / settings.get("crop_pct", 1)) if short_side < 384 else None
    else:
        size = resized["height"], resized["width"]
    mean, std = (
        (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize") else ((0,) * 3, (1,) * 3)
    )
    interpolation: Any = Image.Resampling(settings["resample"]).name.lower()
    return Preprocessing(size=size, short_side=short_side, mean=mean, std=std, interpolation=interpolation)


def _headless(name: str) -> UnshiftError:
    return UnshiftError(f"{name} comes without a trained classification head; choose a model that has one.")
