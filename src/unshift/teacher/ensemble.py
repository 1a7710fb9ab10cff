"""The teacher: one or more encoders, and what they make of a set of images."""

import os
import statistics
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from unshift.data.imageset import ImageSet
from unshift.data.loading import map_ahead
from unshift.data.pixels import Pixels
from unshift.data.preprocessing import Preprocessing
from unshift.data.previews import PREVIEW_SIDE, previews_of
from unshift.devices import batch_size_for
from unshift.distributed import is_sharing, map_pixels, require_same
from unshift.errors import UnshiftError
from unshift.files import PathLike
from unshift.progress import progress_bar
from unshift.teacher.encoder import Encoder
from unshift.teacher.names import Texts, prompts_for

DEFAULT_TEACHER = ("google/siglip-base-patch16-224", "facebook/dinov2-small")

TeacherSpec = PathLike | Sequence[PathLike] | None

_IMAGES_MEASURED = 15
_BATCH_SIZE = 16


@dataclass(frozen=True)
class Teacher:
    encoders: Sequence[Encoder]

    @property
    def names(self) -> list[str]:
        return [encoder.name for encoder in self.encoders]

    @property
    def quickest(self) -> "Teacher":
        """The first encoder that reads no text, if there is one."""
        return Teacher((self.only(reads_text=False) or self).encoders[:1])

    def only(self, *, reads_text: bool) -> "Teacher | None":
        encoders = [encoder for encoder in self.encoders if encoder.reads_text == reads_text]
        return Teacher(encoders) if encoders else None

    def embed(
        self, images: ImageSet, *, side: int, pixel_max: float | None = None, progress: bool = False
    ) -> list[Tensor]:
        """Each encoder's embeddings of readable images. Sets that are to be compared need the same `typical_side`."""
        return [_embedded(each, images, each.preprocessing(side, pixel_max), progress) for each in self.encoders]

    def zero_shot(self, embeddings: Sequence[Tensor], texts: Texts, worded_on: Sequence[Tensor] = ()) -> Tensor:
        """(images, classes) logits, from encoders that all read text. A class without a text gets minus infinity.

        The prompts are worded to suit these images, or those of `worded_on`.
        """
        told = {index: text for index, text in enumerate(texts) if text}
        logits = torch.full((len(embeddings[0]), len(texts)), -torch.inf)
        parts = [
            normalize(own, dim=1) @ prompts_for(encoder, examples, list(told.values())).T
            for encoder, own, examples in zip(self.encoders, embeddings, worded_on or embeddings, strict=True)
        ]
        logits[:, list(told)] = torch.stack(parts).mean(0)
        return logits


def names_of(spec: TeacherSpec) -> list[str]:
    return [os.fspath(name) for name in ([spec] if isinstance(spec, str | os.PathLike) else spec or [])]


def load_teacher(spec: TeacherSpec, device: torch.device) -> Teacher | None:
    """Hub ids or folders; "auto" is the default pair. Only that may be missing, as it is offline."""
    if spec != "auto":
        return Teacher([Encoder(name, device) for name in names]) if (names := names_of(spec)) else None
    encoders = []
    for name in DEFAULT_TEACHER:
        try:
            encoders.append(Encoder(name, device))
        except UnshiftError as error:
            warnings.warn(f"{error} Going on without it.", stacklevel=2)
    if is_sharing():  # a process that went on without one would take other steps, and the rest would wait for it
        require_same("teacher", [encoder.name for encoder in encoders])
    return Teacher(encoders) if encoders else None


def typical_side(images: ImageSet) -> int:
    """Of their previews, so at least `PREVIEW_SIDE` for any larger images."""
    few = previews_of(images).spread(_IMAGES_MEASURED)
    return statistics.median_high(max(few.read(index).shape[:2]) for index in range(len(few)))


def _embedded(encoder: Encoder, images: ImageSet, preprocessing: Preprocessing, progress: bool) -> Tensor:
    def embed(batch: tuple[Pixels, np.ndarray]) -> Tensor:
        return encoder.embed(preprocessing.normalise(batch[0]))

    # While a GPU works on one batch, another thread hashes the next and looks it up in the cache.
    in_turn = partial(map_ahead, embed, workers=2 * (encoder.device.type == "cuda"))
    images, parts = previews_of(images) if max(preprocessing.size) <= PREVIEW_SIDE else images, []
    with progress_bar(f"Asking {encoder.name}", len(images), show=progress) as advance:
        for part in map_pixels(in_turn, images, preprocessing, batch_size_for(encoder.device, _BATCH_SIZE)):
            parts.append(part)
            advance(len(part))
    return torch.cat(parts)
