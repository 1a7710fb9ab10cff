"""The teacher: one or more encoders, and what they make of a set of images."""

import os
import statistics
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from unshift.data.imageset import ImageSet
from unshift.data.loading import load_batches
from unshift.errors import UnshiftError
from unshift.files import PathLike
from unshift.progress import progress_bar
from unshift.teacher.encoder import Encoder
from unshift.teacher.names import Texts, zero_shot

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

    def only(self, *, reads_text: bool) -> "Teacher | None":
        encoders = [encoder for encoder in self.encoders if encoder.reads_text == reads_text]
        return Teacher(encoders) if encoders else None

    def embed(
        self, images: ImageSet, *, side: int, pixel_max: float | None = None, progress: bool = False
    ) -> list[Tensor]:
        """Each encoder's embeddings of readable images. Sets that are to be compared need the same `typical_side`."""
        embeddings = []
        for encoder in self.encoders:
            parts = []
            with progress_bar(f"Asking {encoder.name}", len(images), show=progress) as advance:
                for batch in load_batches(images, encoder.preprocessing(side, pixel_max), _BATCH_SIZE):
                    parts.append(encoder.embed(batch.inputs))
                    advance(len(batch.indices))
            embeddings.append(torch.cat(parts))
        return embeddings

    def zero_shot(self, embeddings: Sequence[Tensor], texts: Texts) -> Tensor:
        """(images, classes) logits, from encoders that all read text. A class without a text gets minus infinity."""
        told = {index: text for index, text in enumerate(texts) if text}
        pairs = zip(self.encoders, embeddings, strict=True)
        logits = torch.full((len(embeddings[0]), len(texts)), -torch.inf)
        logits[:, list(told)] = torch.stack([zero_shot(*pair, list(told.values())) for pair in pairs]).mean(0)
        return logits


def load_teacher(spec: TeacherSpec, device: torch.device) -> Teacher | None:
    """Hub ids or folders; "auto" is the default pair. Only that may be missing, as it is offline."""
    if spec != "auto":
        names = [spec] if isinstance(spec, str | os.PathLike) else spec or []
        return Teacher([Encoder(os.fspath(name), device) for name in names]) if names else None
    encoders = []
    for name in DEFAULT_TEACHER:
        try:
            encoders.append(Encoder(name, device))
        except UnshiftError as error:
            warnings.warn(f"{error} Going on without it.", stacklevel=2)
    return Teacher(encoders) if encoders else None


def typical_side(images: ImageSet) -> int:
    few = images.spread(_IMAGES_MEASURED)
    return statistics.median_high(max(few.read(index).shape[:2]) for index in range(len(few)))
