"""A caller's labelled tensors as an ImageSet."""

import math
import tempfile
import threading
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from unshift.data.batches import image_batches
from unshift.data.imageset import ImageSet
from unshift.data.preprocessing import Pixels, Preprocessing
from unshift.errors import UnshiftError
from unshift.evaluation.selection import within_limit

LabelledImages = tuple[Tensor, Tensor] | Dataset | Iterable[Any]

_CHUNK = 64
_OVERSHOOT = 0.25  # how far outside 0..1 bicubic resizing may have left a pixel


@contextmanager
def spooled(
    images: LabelledImages, mean: Sequence[float] | None, std: Sequence[float] | None, limit: int | None, seed: int
) -> Iterator[tuple[ImageSet, Preprocessing]]:
    """Read the images once into a temporary file of 8-bit pixels, since every corruption needs them again."""
    labels, preprocessing, names = array("q"), None, None
    if isinstance(images, Dataset) and isinstance(images, Sized) and not isinstance(images, IterableDataset):
        kept = within_limit(len(images), limit, seed).tolist()  # the rest need not be read
        images, names = map(images.__getitem__, kept), list(map(str, kept))
    with tempfile.TemporaryFile() as file:
        for batch, batch_labels in _labelled_batches(images):
            preprocessing = preprocessing or _preprocessing(batch, mean, std)
            file.write(_to_pixels(batch, preprocessing).tobytes())
            labels.extend(batch_labels.tolist())
        if preprocessing is None:
            raise UnshiftError("There are no images to evaluate.")
        shape, lock = (*preprocessing.size, preprocessing.channels), threading.Lock()

        def read(index: int) -> Pixels:
            with lock:
                file.seek(index * math.prod(shape))
                return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)

        names = names if names and len(names) == len(labels) else None  # a Dataset's items may be batches
        indices = np.array(labels, dtype=np.int64)
        yield ImageSet("the given images", len(labels), read, indices, files=names), preprocessing


def _labelled_batches(images: LabelledImages) -> Iterator[tuple[Tensor, Tensor]]:
    items: Any = images
    if isinstance(images, Tensor | np.ndarray | str) or not isinstance(images, Iterable):
        raise _no_labels(images)
    if isinstance(images, Mapping) or (isinstance(images, Sequence) and images and hasattr(images[0], "shape")):
        items = [images]
    for item in items:
        batches, labels = list(image_batches([item], _CHUNK)), _labels_of(item)
        if (count := sum(map(len, batches))) != len(labels):
            raise UnshiftError(f"A batch has {count} images and {len(labels)} labels; each needs one class index.")
        yield from zip(batches, labels.split(_CHUNK), strict=False)


def _labels_of(item: Any) -> Tensor:
    found = None
    if isinstance(item, Mapping):
        found = item.get("labels", item.get("label"))
    elif isinstance(item, tuple | list) and len(item) > 1:
        found = item[1]
    try:
        labels = torch.as_tensor(found).flatten()
    except (RuntimeError, TypeError, ValueError):
        raise _no_labels(item) from None
    if (labels != labels.long()).any() or (labels < 0).any():
        raise UnshiftError("Labels must be the indices of the model's outputs: whole numbers from 0.")
    return labels.long()


def _no_labels(found: object) -> UnshiftError:
    return UnshiftError(
        f"Evaluation needs images with class indices, and found none in a {type(found).__name__}: "
        "pass (images, labels), or a Dataset or iterable of such pairs."
    )


def _preprocessing(batch: Tensor, mean: Sequence[float] | None, std: Sequence[float] | None) -> Preprocessing:
    _, channels, height, width = batch.shape
    if channels not in (1, 3):
        raise UnshiftError(f"Images must be (batch, 1 or 3, height, width), not {tuple(batch.shape)}.")
    try:
        means, stds = (
            tuple(np.broadcast_to(np.ravel(default if given is None else given), channels).tolist())
            for given, default in ((mean, 0.0), (std, 1.0))
        )
        return Preprocessing(size=(height, width), mean=means, std=stds)
    except (ValidationError, ValueError) as error:
        raise UnshiftError(f"Mean {mean} and std {std} do not suit images of shape {tuple(batch.shape)}.") from error


def _to_pixels(batch: Tensor, preprocessing: Preprocessing) -> Pixels:
    if (shape := tuple(batch.shape[1:])) != (first := (preprocessing.channels, *preprocessing.size)):
        raise UnshiftError(f"The images must all have one shape, but there are {first} and {shape}.")
    pixels = preprocessing.denormalise(batch.detach().to("cpu", torch.float32))
    if not pixels.isfinite().all():
        raise UnshiftError("An image holds NaN or infinity, so it cannot be corrupted or scored; leave it out.")
    if pixels.min() < -_OVERSHOOT or pixels.max() > 1 + _OVERSHOOT:
        raise UnshiftError(
            f"With mean {preprocessing.mean} and std {preprocessing.std} undone, pixels span {pixels.min():.2f} to "
            f"{pixels.max():.2f} and not 0 to 1; pass the mean and std with which the images were normalised."
        )
    return pixels.mul(255).round().clamp(0, 255).byte().permute(0, 2, 3, 1).numpy()
