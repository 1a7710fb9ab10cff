"""Batches for a model, decoded in threads ahead of it."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unshift.data.imageset import ImageSet, Indices
from unshift.data.pixels import Pixels
from unshift.data.preprocessing import Preprocessing
from unshift.errors import FolderError, UnshiftError

Item = TypeVar("Item")
Result = TypeVar("Result")
OnSkip = Callable[[int, UnshiftError], None]  # takes the image's index, and an error that names its file

_MOST_DEFAULT_WORKERS = 8


@dataclass(frozen=True)
class Batch:
    inputs: Tensor  # normalised
    indices: NDArray[np.int64]  # each image's place in its ImageSet


def load_batches(
    images: ImageSet,
    preprocessing: Preprocessing,
    batch_size: int,
    *,
    workers: int | None = None,
    on_skip: OnSkip | None = None,
    device: torch.device | None = None,
) -> Iterator[Batch]:
    """The images in order, as the model takes them. An unreadable one raises, unless `on_skip` is there to be told.

    They travel to `device` as bytes, and are normalised there. By default they stay on the CPU.
    """
    for pixels, indices in load_pixels(images, preprocessing, batch_size, workers=workers, on_skip=on_skip):
        yield Batch(preprocessing.normalise(pixels, device), indices)


def load_pixels(
    images: ImageSet,
    preprocessing: Preprocessing,
    batch_size: int,
    *,
    workers: int | None = None,
    on_skip: OnSkip | None = None,
) -> Iterator[tuple[Pixels, NDArray[np.int64]]]:
    """As `load_batches`, but (batch, height, width, channels) arrays as `fit` gives them, and their indices."""

    def load(index: int) -> Pixels | UnshiftError:
        try:
            return preprocessing.fit(images.read(index))
        except UnshiftError as error:
            return error

    # Closed here: after an error, the garbage collector could close it in one of the threads that it waits for.
    with closing(map_ahead(load, range(len(images)), workers=workers, ahead=2 * batch_size)) as results:
        loaded = enumerate(results)
        while chunk := list(islice(loaded, batch_size)):
            kept = {}
            for index, result in chunk:
                if not isinstance(result, UnshiftError):
                    kept[index] = result
                elif on_skip is None or isinstance(result, FolderError):
                    raise result
                else:
                    on_skip(index, result)
            if kept:
                yield np.stack(list(kept.values())), np.array(list(kept), dtype=np.int64)


def require_readable(images: ImageSet, read_indices: Indices) -> None:
    """Refuse to go on if most of the images could not be read, or all of one class: the rest would mislead."""
    lost = np.ones(len(images), dtype=bool)
    lost[np.asarray(read_indices, dtype=np.int64)] = False
    if len(images) and lost.all():
        raise UnshiftError(f"None of the images in {images.name} could be read.{_cause(images, lost)}")
    if 2 * lost.sum() > len(images):
        raise UnshiftError(
            f"Most images in {images.name} cannot be read, {lost.sum():,} of {len(images):,}; mend or remove them."
            f"{_cause(images, lost)}"
        )
    if (labels := images.labels) is None:
        return
    listed, read = (rows if rows.ndim == 1 else rows.nonzero()[1] for rows in (labels, labels[~lost]))
    if len(gone := np.setdiff1d(listed, read)):
        names, label = images.classes or images.assumed_classes, gone[0]
        members = labels == label if labels.ndim == 1 else labels[:, label] > 0
        raise UnshiftError(
            f"No image of the class {names[label] if names else str(label)!r} in {images.name} can be read; "
            f"mend or remove them.{_cause(images, members)}"
        )


def _cause(images: ImageSet, lost: NDArray[np.bool]) -> str:
    try:
        images.read(int(lost.argmax()))
    except UnshiftError as error:
        return f" {error}"
    return ""


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], *, workers: int | None = None, ahead: int = 0
) -> Generator[Result, None, None]:
    """`map` in threads, in order, with a bounded number of results waiting. Zero workers means no threads."""
    if workers is None:
        workers = min(_MOST_DEFAULT_WORKERS, os.cpu_count() or 1)
    if workers == 0:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers)
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > max(ahead, 2 * workers):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
