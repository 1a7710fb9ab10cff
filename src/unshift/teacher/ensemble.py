"""The teacher: one or more encoders, and what they make of a set of images."""

import os
import statistics
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from unshift.data.imageset import ImageSet
from unshift.data.loading import load_batches
from unshift.errors import UnshiftError
from unshift.files import PathLike
from unshift.progress import progress_bar
from unshift.teacher.encoder import Encoder
from unshift.teacher.few_labels import from_examples
from unshift.teacher.names import meaningless, mostly_codes, zero_shot
from unshift.teacher.neighbours import kappa

DEFAULT_TEACHER = ("google/siglip-base-patch16-224", "facebook/dinov2-small")
NAMES, SOURCE = "the class names", "the source's classes"

TeacherSpec = PathLike | Sequence[PathLike] | None

_IMAGES_MEASURED = 15
_BATCH_SIZE = 16
_LEAST_KAPPA_ON_SOURCE = 0.4


class Consultation(NamedTuple):
    embeddings: list[Tensor]
    opinions: dict[str, Tensor]  # logits
    objections: dict[str, str]  # why an opinion is missing, as the end of a sentence


@dataclass(frozen=True)
class Teacher:
    encoders: Sequence[Encoder]

    @property
    def names(self) -> list[str]:
        return [encoder.name for encoder in self.encoders]

    def consult(
        self,
        images: ImageSet,
        *,
        texts: Sequence[str] | None = None,
        source: tuple[ImageSet, Tensor] | None = None,
        pixel_max: float | None = None,
        progress: bool = False,
    ) -> Consultation:
        """All that `label_images` needs, from a text for each class, and from source images with one-hot labels."""
        embed = partial(self.embed, side=typical_side(images), pixel_max=pixel_max, progress=progress)
        found = Consultation(embed(images), {}, {})
        if texts and mostly_codes(texts):
            found.objections[NAMES] = f"say too little, such as {texts[meaningless(texts).index(True)]!r}"
        elif texts and (logits := self.zero_shot(found.embeddings, texts)) is not None:
            found.opinions[NAMES] = logits
        if source:
            examples, labels = embed(source[0]), source[1]
            found.opinions[SOURCE] = from_examples(examples, labels, found.embeddings)
            if texts and NAMES in found.opinions and (logits := self.zero_shot(examples, texts)) is not None:
                fit = kappa(logits.argmax(1), labels.argmax(1), len(texts))
                if fit < _LEAST_KAPPA_ON_SOURCE:
                    del found.opinions[NAMES]
                    found.objections[NAMES] = f"do not fit the source's labels (kappa {fit:.2f})"
        return found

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

    def zero_shot(self, embeddings: Sequence[Tensor], texts: Sequence[str]) -> Tensor | None:
        """(images, classes) logits from a text for each class, or None if no encoder reads text.

        A class whose text says nothing gets minus infinity.
        """
        pairs = zip(self.encoders, embeddings, strict=True)
        logits = [zero_shot(encoder, each, texts) for encoder, each in pairs if encoder.reads_text]
        return torch.stack(logits).mean(0).masked_fill(torch.tensor(meaningless(texts)), -torch.inf) if logits else None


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
