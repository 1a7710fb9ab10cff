"""One frozen pretrained model that embeds images, and perhaps text."""

import inspect
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.errors import RemoteEntryNotFoundError
from torch import Tensor

from unshift.data.preprocessing import Preprocessing
from unshift.devices import gains_from_bfloat16
from unshift.errors import UnshiftError, first_line
from unshift.teacher.cache import cached
from unshift.training import digest, seeded

_SMALLEST_SIDE = 160  # a vision transformer needs about a hundred patches, however few pixels the image has
_WEIGHTS_FILE = "model.safetensors"


class Encoder:
    """Any image or image-text model that transformers' `AutoModel` builds from safetensors, without remote code."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.name = Path(name).resolve().name if Path(name).is_dir() else name
        self.device = device
        try:
            with seeded(0):  # a classifier's checkpoint leaves an unused pooler random
                model, self._processor, self._tokenizer = _load(name)
            self.fingerprint = digest(weight.flatten()[:: 1 + weight.numel() // 1024] for weight in model.parameters())
            self._model = model.requires_grad_(False).eval().to(device)
            probe = torch.zeros(1, 3, *self.preprocessing(0).size, device=device)
            self._run(probe)
            self._bfloat16 = gains_from_bfloat16(self._run, probe)
        except Exception as error:  # the hub, its HTTP client and each architecture fail in their own ways
            raise UnshiftError(f"Cannot load the teacher {name} ({first_line(error)}).") from error

    @property
    def reads_text(self) -> bool:
        return self._tokenizer is not None

    def preprocessing(self, side: int, pixel_max: float | None = None) -> Preprocessing:
        """For images of about this side. Enlarging them adds time and no detail, so it is left out where it can be."""
        if timm_settings := getattr(self._processor, "data_config", None):
            mean, std, native = timm_settings["mean"], timm_settings["std"], timm_settings["input_size"][-1]
        else:
            settings = self._processor.to_dict()
            sides = settings["crop_size" if settings.get("do_center_crop") else "size"]
            mean, std, native = settings["image_mean"], settings["image_std"], max(filter(None, sides.values()))
        config = getattr(self._model.config, "vision_config", self._model.config)
        if self._any_size or config.model_type == "dinov2":
            native = min(native, config.patch_size * math.ceil(max(side, _SMALLEST_SIDE) / config.patch_size))
        return Preprocessing(size=(native, native), mean=mean, std=std, interpolation="bicubic", pixel_max=pixel_max)

    def embed(self, inputs: Tensor) -> Tensor:
        """(images, width) embeddings on the CPU, of a batch that `preprocessing` made."""
        return cached(self._embed, inputs, self.fingerprint)

    @torch.no_grad()
    def embed_text(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors times the model's temperature, so that a product with an image's unit vector is a logit."""
        length = self._model.config.text_config.max_position_embeddings
        # SigLIP was trained on padded text, and reads its last position.
        tokens = self._tokenizer(list(texts), padding="max_length", max_length=length, truncation=True)["input_ids"]

        def embed(ids: Tensor) -> Tensor:
            return self._model.get_text_features(input_ids=ids.to(self.device)).pooler_output.cpu()

        vectors = torch.cat([cached(embed, ids, self.fingerprint) for ids in torch.tensor(tokens).split(32)])
        return torch.nn.functional.normalize(vectors, dim=1) * self._model.logit_scale.exp().item()

    @property
    def _any_size(self) -> bool:
        return "interpolate_pos_encoding" in inspect.signature(self._model.forward).parameters

    def _embed(self, inputs: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=self._bfloat16):
            return self._run(inputs.to(self.device))

    @torch.no_grad()
    def _run(self, inputs: Tensor) -> Tensor:
        options = {"pixel_values": inputs} | ({"interpolate_pos_encoding": True} if self._any_size else {})
        output = (self._model.get_image_features if self.reads_text else self._model)(**options)
        if not self.reads_text and hasattr(getattr(self._model, "embeddings", None), "cls_token"):
            return output.last_hidden_state[:, 0].float().cpu()
        return output.pooler_output.flatten(1).float().cpu()


def _load(name: str) -> tuple[Any, Any, Any]:
    import transformers  # slow to import

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    def load(**options: bool) -> tuple[Any, Any, Any]:
        options["trust_remote_code"] = False
        processor = transformers.AutoImageProcessor.from_pretrained(name, **options)
        config = transformers.AutoConfig.from_pretrained(name, **options)
        (getattr(config, "model_args", None) or {}).pop("num_classes", None)  # timm saves it; transformers sets it too
        model = transformers.AutoModel.from_pretrained(
            name, config=config, use_safetensors=True, dtype=torch.float32, **options
        )
        reads_text = hasattr(model, "get_text_features")
        return model, processor, transformers.AutoTokenizer.from_pretrained(name, **options) if reads_text else None

    try:
        return load(local_files_only=True)
    except Exception:  # whichever file is not in the cache
        if Path(name).exists():
            raise
    print(f"Downloading the teacher {name}{_size(name)}, once. Your images stay on this machine.", file=sys.stderr)
    return load()


def _size(name: str) -> str:
    """Also the first contact with the hub, which fails at once when there is no network."""
    try:
        size = huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(name, _WEIGHTS_FILE)).size
    except RemoteEntryNotFoundError:  # in shards
        return ""
    return f" ({size / 1e6:,.0f} MB)" if size else ""
