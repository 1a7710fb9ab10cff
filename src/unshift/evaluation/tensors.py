"""A caller's labelled tensors as an ImageSet."""

import math
import tempfile
import threading
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor, nn
from torch.utils.data import Dataset, IterableDataset

from unshift.data.batches import image_batches
from unshift.data.imageset import ImageSet
from unshift.data.loading import load_batches
from unshift.data.pixels import Pixels
from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line
from unshift.evaluation.selection import within_limit
from unshift.models.model import Model
from unshift.models.task_detection import probe_task
from unshift.modules import shadow

LabelledImages = tuple[Tensor, Tensor] | Dataset | Iterable[Any]

_CHUNK = 64
_ROUNDING = 1e-3  # of an 8-bit level: what normalising and its undoing can add
_OVERSHOOT = 0.25  # how far outside 0..1 bicubic resizing may have left a pixel


@contextmanager
def spooled(
    images: LabelledImages,
    known: Preprocessing | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    limit: int | None,
    seed: int,
) -> Iterator[tuple[ImageSet, Preprocessing]]:
    """Read the images once into a temporary file, since every corruption needs them again."""
    labels: list[Tensor] = []
    ends, preprocessing, names = array("q", [0]), None, None
    if isinstance(images, Dataset) and isinstance(images, Sized) and not isinstance(images, IterableDataset):
        kept = within_limit(len(images), limit, seed).tolist()  # the rest need not be read
        images, names = map(images.__getitem__, kept), list(map(str, kept))
    with tempfile.TemporaryFile() as file:
        for batch, batch_labels in _labelled_batches(images):
            preprocessing = preprocessing or _preprocessing(batch, known, mean, std)
            for pixels in _to_pixels(batch, preprocessing):
                ends.append(ends[-1] + file.write(pixels.tobytes()))
            labels.append(batch_labels)
        if preprocessing is None:
            raise UnshiftError("There are no images to evaluate.")
        if len({each.shape[1:] for each in labels}) > 1:
            raise UnshiftError(
                "The labels must all have one form: a class index, or a row with a 0 or 1 for each class."
            )
        shape, lock = (*preprocessing.size, preprocessing.channels), threading.Lock()

        def read(index: int) -> Pixels:
            with lock:
                file.seek(ends[index])
                content = file.read(ends[index + 1] - ends[index])
            depth: Any = np.uint8 if len(content) == math.prod(shape) else np.float32
            return np.frombuffer(content, depth).reshape(shape)

        count = len(ends) - 1
        names = names if names and len(names) == count else None  # a Dataset's items may be batches
        yield ImageSet("the given images", count, read, torch.cat(labels).numpy(), files=names), preprocessing


def model_for(model: nn.Module, images: ImageSet, preprocessing: Preprocessing) -> tuple[Model, ImageSet]:
    """The plain Model for these images, and them with labels in its task's form.

    A bare module's task shows in its output and in the labels: it is multilabel if an image has several, or none.
    """
    assert images.labels is not None
    several = images.labels.ndim == 2 and bool((images.labels.sum(1) != 1).any())
    if isinstance(model, Model):
        model = model.replace(preprocessing=preprocessing)
    else:
        kind = "multiclass" if images.labels.ndim == 1 else "multilabel" if several else None
        batch = next(load_batches(images.spread(2), preprocessing, 2, workers=0)).inputs
        try:
            task = probe_task(shadow(model), batch, kind)[0]
        except RuntimeError as error:
            cause = first_line(error)
            raise UnshiftError(f"The model fails on a batch of shape {tuple(batch.shape)} ({cause}).") from error
        model = Model(type(model).__name__, model, preprocessing, task=task)
    one_hot = images.labels.ndim == 2 and not several and model.task != "multilabel"
    return model, replace(images, labels=images.labels.argmax(1)) if one_hot else images


def _labelled_batches(images: LabelledImages) -> Iterator[tuple[Tensor, Tensor]]:
    items: Any = images
    if isinstance(images, Tensor | np.ndarray | str) or not isinstance(images, Iterable):
        raise _no_labels(images)
    if isinstance(images, Mapping) or (isinstance(images, Sequence) and images and hasattr(images[0], "shape")):
        items = [images]
    for item in items:
        batches, labels = list(image_batches([item], _CHUNK)), _labels_of(item)
        count = sum(map(len, batches))
        if labels.numel() == count:
            labels = labels.flatten()
        elif labels.ndim and (labels <= 1).all() and labels.numel() == count * labels.shape[-1]:
            labels = labels.reshape(count, -1)
        else:
            raise UnshiftError(
                f"A batch has {count} images and {labels.numel()} labels; "
                "each needs one class index, or a row with a 0 or 1 for each class."
            )
        yield from zip(batches, labels.split(_CHUNK), strict=False)


def _labels_of(item: Any) -> Tensor:
    found = None
    if isinstance(item, Mapping):
        found = item.get("labels", item.get("label"))
    elif isinstance(item, tuple | list) and len(item) > 1:
        found = item[1]
    try:
        labels = torch.as_tensor(found).cpu()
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


def _preprocessing(
    batch: Tensor, known: Preprocessing | None, mean: Sequence[float] | None, std: Sequence[float] | None
) -> Preprocessing:
    if known is not None:
        mean, std = known.mean if mean is None else mean, known.std if std is None else std
    _, channels, height, width = batch.shape
    if channels not in (1, 3):
        raise UnshiftError(f"Images must be (batch, 1 or 3, height, width), not {tuple(batch.shape)}.")
    try:
        means, stds = (
            tuple(np.broadcast_to(np.ravel(default if given is None else given), channels).tolist())
            for given, default in ((mean, 0.0), (std, 1.0))
        )
        return Preprocessing(size=(height, width), mean=means, std=stds, bgr=known is not None and known.bgr)
    except (ValidationError, ValueError) as error:
        raise UnshiftError(f"Mean {mean} and std {std} do not suit images of shape {tuple(batch.shape)}.") from error


def _to_pixels(batch: Tensor, preprocessing: Preprocessing) -> Iterator[Pixels]:
    """Each image as bytes if it was made from bytes, and otherwise as floats, which keep its precision."""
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
    for levels in pixels.mul(255).permute(0, 2, 3, 1):
        rounded = levels.round().clamp(0, 255)
        yield (rounded.byte() if (levels - rounded).abs().max() < _ROUNDING else levels).numpy()
