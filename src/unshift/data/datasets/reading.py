"""What the readers of every layout share: limits, checks, and one way to report a damaged file."""

import bz2
import gzip
import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unshift.data.imageset import ImageSet
from unshift.data.pixels import Pixels
from unshift.errors import UnshiftError, first_line

MAX_ARRAY_BYTES = 512 * 2**20  # for an array that is held in memory; mapped files have no limit

DIGITS = tuple("0123456789")
CIFAR10_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")

_OPENERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZ": bz2.open}


@dataclass(frozen=True)
class Block:
    """Images of (count, height, width, channels), in memory or mapped, and their labels."""

    images: Pixels
    labels: NDArray[np.int64]

    def __getitem__(self, rows: slice) -> "Block":
        return Block(self.images[rows], self.labels[rows])


def image_set(name: str, blocks: Sequence[Block], classes: Sequence[str]) -> ImageSet:
    """The blocks end to end, without copying their images."""
    *starts, count = accumulate((len(block.images) for block in blocks), initial=0)

    def read(index: int) -> Pixels:
        which = bisect_right(starts, index) - 1
        return np.array(blocks[which].images[index - starts[which]], order="C")

    return ImageSet(name, count, read, np.concatenate([block.labels for block in blocks]), classes)


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever goes wrong in the block into one sentence that names the file."""
    try:
        yield
    except UnshiftError:
        raise
    except Exception as error:  # gzip, zipfile, NumPy and h5py report damage with many types of error
        cause = getattr(error, "strerror", None) or first_line(error)[:200]
        raise UnshiftError(f"Cannot read {path} as {kind}: {cause}.") from error


def first_file(root: Path, names: Iterable[str]) -> Path | None:
    return next((root / name for name in names if (root / name).is_file()), None)


def unpacked(path: Path, limit: int) -> bytes:
    """A plain, gzip or bzip2 file's content. The suffix is no guide: browsers unpack a download and keep its name."""
    with path.open("rb") as file:
        opener = _OPENERS.get(file.read(2), open)
    content = BytesIO()
    with opener(path, "rb") as file:
        while chunk := file.read(2**20):
            content.write(chunk)
            if content.tell() > limit:
                raise ValueError(f"its content is past the limit of {limit // 2**20} MiB")
    return content.getvalue()


def check_claim(shape: Sequence[int], item_bytes: int) -> None:
    """Refuse an array by the size that its header claims, before any of it is allocated."""
    if math.prod(shape) * item_bytes > MAX_ARRAY_BYTES:
        raise ValueError(f"its array of shape {tuple(shape)} is past the limit of {MAX_ARRAY_BYTES // 2**20} MiB")


def checked_images(images: NDArray, shape: tuple[int, int, int]) -> Pixels:
    """The array as (count, *shape) u8 images. Grey ones may lack their channel axis."""
    found = images[..., None] if images.ndim == 3 else images
    if found.dtype != np.uint8 or found.shape[1:] != shape:
        raise ValueError(f"it holds {images.dtype} of shape {images.shape}, not uint8 images of shape {shape}")
    if not len(found):
        raise ValueError("it holds no images")
    return found


def checked_labels(labels: NDArray, count: int, first: int = 0) -> NDArray[np.int64]:
    """One label for each of `count` images, from ten classes numbered from `first`."""
    if labels.shape not in ((count,), (count, 1)):
        raise ValueError(f"its labels have shape {labels.shape}, but there are {count:,} images")
    if labels.dtype.kind not in "iuf" or not np.isin(labels, np.arange(first, first + 10)).all():
        raise ValueError(f"its labels are not all whole numbers from {first} to {first + 9}")
    return np.array(labels, dtype=np.int64).ravel()
