"""MNIST in idx files, plain or compressed."""

import math
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unshift.data.datasets.downloads import Download
from unshift.data.datasets.reading import (
    Block,
    checked_images,
    checked_labels,
    first_file,
    reading,
    unpacked,
)

MAX_IDX_BYTES = 256 * 2**20
SHAPE = (28, 28, 1)

_PREFIXES = {"train": "train", "test": "t10k"}
_UNSIGNED_BYTES = b"\0\0\x08"


def expected(split: str) -> str:
    return f"{_PREFIXES[split]}-images-idx3-ubyte and {_PREFIXES[split]}-labels-idx1-ubyte, plain or .gz"


def downloads(split: str) -> list[Download]:
    from torchvision.datasets import MNIST  # slow to import

    files = [(name, md5) for name, md5 in MNIST.resources if name.startswith(_PREFIXES[split])]
    return [Download([mirror + name for mirror in MNIST.mirrors], f"md5:{md5}") for name, md5 in files]


def read(root: Path, split: str) -> list[Block]:
    images_file, labels_file = _find(root, split, "images", 3), _find(root, split, "labels", 1)
    if not (images_file and labels_file):
        return []
    with reading(images_file, "MNIST images"):
        images = checked_images(_idx_array(images_file, 3), SHAPE)
    with reading(labels_file, "MNIST labels"):
        return [Block(images, checked_labels(_idx_array(labels_file, 1), len(images)))]


def _find(root: Path, split: str, kind: str, dimensions: int) -> Path | None:
    names = (
        f"{folder}{_PREFIXES[split]}-{kind}{joint}idx{dimensions}-ubyte{suffix}"
        for folder in ("", "raw/", "MNIST/raw/")
        for joint in "-."
        for suffix in ("", ".gz")
    )
    return first_file(root, names)


def _idx_array(path: Path, dimensions: int) -> NDArray[np.uint8]:
    content = unpacked(path, MAX_IDX_BYTES)
    header_bytes = 4 + 4 * dimensions
    if len(content) < header_bytes or content[:4] != _UNSIGNED_BYTES + bytes([dimensions]):
        raise ValueError(f"it does not start with the idx header of a {dimensions}-dimensional array of bytes")
    shape = struct.unpack_from(f">{dimensions}I", content, 4)
    if math.prod(shape) != len(content) - header_bytes:
        raise ValueError(f"its header promises {math.prod(shape):,} bytes, but {len(content) - header_bytes:,} follow")
    return np.frombuffer(content, dtype=np.uint8, offset=header_bytes).reshape(shape)
