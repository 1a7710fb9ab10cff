"""One frozen pretrained model that embeds images, and perhaps text."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unshift.data.preprocessing import Preprocessing
from unshift.devices import gains_from_bfloat16, mixed_precision
from unshift.errors import UnshiftError, first_line
from unshift.models import processors
from unshift.models.identity import module_identity
from unshift.teacher.cache import cached
from unshift.teacher.pretrained import load_pretrained
from unshift.training import seeded

_SMALLEST_SIDE = 160  # a vision transformer needs about a hundred patches, however few pixels the image has
_ANY_SIZE = ("siglip", "dinov2")  # the kinds that are known to do well on whole images at a smaller size
_MOST_TOKENS = 128
_PROBE_TEXTS = ("a photo of a red car.", "blue")
_TOLERANCE = 1e-2  # of the norm; a GPU may round to TensorFloat-32


class Encoder:
    """An image or image-text model that transformers' `AutoModel` builds. Its own output is matched on a probe."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.name = Path(name).resolve().name if Path(name).is_dir() else name
        self.device, self._texts = device, dict[tuple[str, ...], Tensor]()
        try:
            with seeded(0):  # building a model draws random weights
                model, processor, self._tokenizer, config, missing = load_pretrained(name)
            self.fingerprint = hashlib.sha256(module_identity(model).encode() + config).hexdigest()[:16]
            self._model, self._kind = model.requires_grad_(False).eval().to(device), model.config.model_type
            self._native = _pixels_of(processor, name)
            self._check(processor, missing)
            probe = torch.zeros(1, self._native.channels, *self.preprocessing(0).size, device=device)
            self._bfloat16 = gains_from_bfloat16(self._run, probe)
        except UnshiftError:
            raise
        except Exception as error:  # the hub, its HTTP client and each architecture fail in their own ways
            raise UnshiftError(f"Cannot load the teacher {name} ({first_line(error)}).") from error

    @property
    def reads_text(self) -> bool:
        return self._tokenizer is not None

    def preprocessing(self, side: int, pixel_max: float | None = None) -> Preprocessing:
        """For images of about this side. Enlarging them adds time and no detail, so it is left out where it can be."""
        changes: dict[str, Any] = {"pixel_max": pixel_max}
        if self._kind in _ANY_SIZE:
            patch = getattr(self._model.config, "vision_config", self._model.config).patch_size
            side = min(max(self._native.size), patch * math.ceil(max(side, _SMALLEST_SIDE) / patch))
            changes |= {"size": (side, side), "short_side": None, "stretch_to": None, "interpolation": "bicubic"}
        return self._native.model_copy(update=changes)

    def embed(self, inputs: Tensor) -> Tensor:
        """(images, width) embeddings on the CPU, of a batch that `preprocessing` made."""
        return cached(self._embed, inputs, self.fingerprint)

    def embed_text(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors times the model's temperature, so that a product with an image's unit vector is a logit."""
        if (key := tuple(texts)) not in self._texts:
            parts = [cached(self._read, tokens, self.fingerprint) for tokens in self._tokens(texts).split(32)]
            self._texts[key] = self._scaled(torch.cat(parts))
        return self._texts[key]

    def _embed(self, inputs: Tensor) -> Tensor:
        with mixed_precision(self.device, self._bfloat16):
            return self._run(inputs.to(self.device))

    @torch.no_grad()
    def _run(self, inputs: Tensor) -> Tensor:
        options: dict[str, Any] = {"interpolate_pos_encoding": True} if self._kind == "siglip" else {}
        if self._kind == "vit_mae":  # it would shuffle the patches, with the caller's random numbers
            patches = self._model.embeddings.patch_embeddings.num_patches
            options["noise"] = torch.arange(patches, device=self.device).expand(len(inputs), -1)
        if self.reads_text:
            return self._model.get_image_features(pixel_values=inputs, **options).pooler_output.float().cpu()
        return self._pooled(self._model(pixel_values=inputs, **options))

    def _pooled(self, output: Any) -> Tensor:
        """What a classifier on this model reads. ViT's dense pooler is not that, and is seldom trained."""
        pooled = getattr(output, "pooler_output", None)
        has_class_token = hasattr(getattr(self._model, "embeddings", None), "cls_token")
        if has_class_token and (pooled is None or hasattr(getattr(self._model, "pooler", None), "dense")):
            pooled = output.last_hidden_state[:, 0]
        if pooled is None:
            raise UnshiftError(f"The teacher {self.name} gives no single embedding for an image; choose another.")
        return pooled.flatten(1).float().cpu()

    def _tokens(self, texts: Sequence[str], padding: str = "max_length") -> Tensor:
        """(texts, 1 or 2, positions): the ids, and the attention mask where the model takes one."""
        length = min(self._model.config.text_config.max_position_embeddings, _MOST_TOKENS)
        masked = self._kind != "siglip"  # SigLIP was trained on padded text with no mask, and reads its last position
        tokens = self._tokenizer(
            list(texts),
            padding=padding if masked else "max_length",
            max_length=length,
            truncation=True,
            return_attention_mask=masked,
            return_tensors="pt",
        )
        return torch.stack([tokens["input_ids"], *([tokens["attention_mask"]] if masked else [])], dim=1)

    def _text_inputs(self, tokens: Tensor) -> dict[str, Tensor]:
        return dict(zip(("input_ids", "attention_mask"), tokens.to(self.device).unbind(1), strict=False))

    @torch.no_grad()
    def _read(self, tokens: Tensor) -> Tensor:
        return self._model.get_text_features(**self._text_inputs(tokens)).pooler_output.cpu()

    def _scaled(self, vectors: Tensor) -> Tensor:
        model = self._model
        scale = model.logit_scale.exp() if hasattr(model, "logit_scale") else 1 / model.temperature
        return normalize(vectors, dim=1) * scale.item()

    @torch.no_grad()
    def _check(self, processor: Any, missing: list[str]) -> None:
        """Compare with the library's own call, on one image and two texts of different lengths."""
        image = processors.probe_image("L" if self._native.channels == 1 else "RGB", 120, 160)
        inputs = {key: value.to(self.device) for key, value in processor(image, return_tensors="pt").items()}
        own = self._run(inputs["pixel_values"])
        if self.reads_text:
            inputs |= self._text_inputs(self._tokens(_PROBE_TEXTS, padding="longest"))
        with seeded(0, device=self.device):
            output = self._model(**inputs)
        if self.reads_text:
            texts = self._scaled(self._read(self._tokens(_PROBE_TEXTS)))
            logits = output.logits_per_image.cpu() - getattr(self._model, "logit_bias", torch.zeros(1)).cpu()
            scale = texts[0].norm()
            pairs = [(normalize(own), output.image_embeds), (texts / scale, output.text_embeds)]
            pairs.append((1 + normalize(own) @ texts.T / scale, 1 + logits / scale))  # a cosine may be near zero
        else:
            pairs = [(own, self._pooled(output))]
        if not all(ours.isfinite().all() and theirs.isfinite().all() for ours, theirs in pairs):
            cause = f"its file lacks weights, such as {missing[0]}" if missing else "it returns NaN or infinity"
            raise UnshiftError(f"Cannot use the teacher {self.name}: {cause}.")
        if any((ours - theirs.cpu()).norm() > _TOLERANCE * theirs.norm().cpu() for ours, theirs in pairs):
            raise UnshiftError(f"Cannot use the teacher {self.name}: its embeddings differ from its library's own.")


def _pixels_of(processor: Any, name: str) -> Preprocessing:
    timm_settings = getattr(processor, "data_config", None)
    matched = processors.from_timm(timm_settings) if timm_settings else processors.from_transformers(processor, 3)
    if matched is None:
        raise UnshiftError(
            f"Cannot use the teacher {name}: a resize, a crop and a normalisation cannot match its image processor."
        )
    return matched
