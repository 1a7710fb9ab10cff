"""Batches from whatever a caller passes as `images`."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from unshift.errors import UnshiftError

Images = Tensor | Dataset | Iterable[Any]

_IMAGE_KEYS = ("pixel_values", "image", "images")


def image_batches(images: Images, batch_size: int) -> Iterator[Tensor]:
    """Stream (batch, channels, height, width) tensors of at most `batch_size` images, without their labels."""
    if batch_size < 1:
        raise UnshiftError(f"The batch size must be at least 1, not {batch_size}.")
    waiting: list[Tensor] = []
    for item in _items(images):
        found = _without_label(item)
        if waiting and (found.shape != waiting[0].shape or len(waiting) == batch_size):
            yield torch.stack(waiting)
            waiting = []
        if found.ndim == 3:
            waiting.append(found)
        elif len(found):
            yield from found.split(batch_size)
    if waiting:
        yield torch.stack(waiting)


def count_images(images: Images) -> int | None:
    """How many images there are, where that is known without reading them."""
    if isinstance(images, DataLoader):
        images = images.dataset
    return len(images) if isinstance(images, Tensor | Dataset) and isinstance(images, Sized) else None


def _items(images: Images) -> Iterable[Any]:
    if isinstance(images, Tensor | np.ndarray):
        return [images]
    if isinstance(images, Dataset) and not isinstance(images, IterableDataset) and isinstance(images, Sized):
        return (images[index] for index in range(len(images)))
    if isinstance(images, str) or not (isinstance(images, Iterable) or hasattr(images, "__getitem__")):
        raise UnshiftError(
            f"Images must be a tensor, a Dataset or an iterable of batches, not {type(images).__name__}."
        )
    return images  # type: ignore[return-value]


def _without_label(item: Any) -> Tensor:
    if isinstance(item, Mapping):
        item = next((item[key] for key in _IMAGE_KEYS if key in item), item)
    elif isinstance(item, tuple | list) and item:
        item = item[0]
    if isinstance(item, np.ndarray):
        item = torch.tensor(item)
    if not isinstance(item, Tensor) or item.ndim not in (3, 4):
        found = f"shape {tuple(item.shape)}" if isinstance(item, Tensor) else type(item).__name__
        raise UnshiftError(f"Images must be tensors of (batch, channels, height, width), but one is of {found}.")
    return item
