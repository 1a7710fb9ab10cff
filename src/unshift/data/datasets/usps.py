"""USPS in its three layouts: HDF5, libsvm text and plain text."""

from io import BytesIO
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from unshift.data.datasets.downloads import Download
from unshift.data.datasets.reading import (
    Block,
    check_claim,
    checked_images,
    checked_labels,
    first_file,
    reading,
    unpacked,
)
from unshift.data.pixels import Pixels
from unshift.errors import import_extra

MAX_TEXT_BYTES = 64 * 2**20

_SHAPE = (16, 16, 1)
_VALUES = 256
_LIBSVM_NAMES = {"train": "usps", "test": "usps.t"}


def expected(split: str) -> str:
    return f"usps.h5, {_LIBSVM_NAMES[split]}.bz2 or zip.{split}.gz"


def downloads(split: str) -> list[Download]:
    from torchvision.datasets import USPS  # slow to import

    url, _, md5 = USPS.split_list[split]
    return [Download([url], f"md5:{md5}")]


def read(root: Path, split: str) -> list[Block]:
    if path := first_file(root, ["usps.h5"]):
        h5py = import_extra("h5py", "datasets")
        with reading(path, "USPS in HDF5"):
            return [_from_hdf5(h5py, path, split)]
    if path := first_file(root, [f"{_LIBSVM_NAMES[split]}.bz2", _LIBSVM_NAMES[split]]):
        with reading(path, "USPS in libsvm text"):
            return [_from_libsvm(path)]
    if path := first_file(root, [f"zip.{split}.gz", f"zip.{split}"]):
        with reading(path, "USPS in plain text"):
            return [_from_plain_text(path)]
    return []


def _from_hdf5(h5py: ModuleType, path: Path, split: str) -> Block:
    with h5py.File(path, "r") as file:
        data, target = file[split]["data"], file[split]["target"]
        for array in (data, target):
            check_claim(array.shape, array.dtype.itemsize)
        return Block(_images(data[()], darkest=0), checked_labels(target[()], len(data)))


def _from_libsvm(path: Path) -> Block:
    from sklearn.datasets import load_svmlight_file  # slow to import

    text = _text(path)
    unfinished_line = text.getvalue().rpartition(b"\n")[2]
    if unfinished_line.strip() and b" 256:" not in unfinished_line:  # the format would fill the rest with zeros
        raise ValueError("its last line is cut short")
    values, labels = load_svmlight_file(text, n_features=_VALUES, zero_based=False)
    return Block(_images(values.toarray(), darkest=-1), checked_labels(labels, len(labels), first=1) - 1)


def _from_plain_text(path: Path) -> Block:
    rows = np.loadtxt(_text(path), ndmin=2, comments=None, encoding="utf-8-sig")
    return Block(_images(rows[:, 1:], darkest=-1), checked_labels(rows[:, 0], len(rows)))


def _text(path: Path) -> BytesIO:
    content = unpacked(path, MAX_TEXT_BYTES)
    if not content.strip():
        raise ValueError("it is empty")
    check_claim((content.count(b"\n"), _VALUES), 8)  # a libsvm line may leave out all of its values
    return BytesIO(content)


def _images(values: NDArray[np.floating], darkest: int) -> Pixels:
    if values.shape[1:] != (_VALUES,):
        raise ValueError(f"its values have shape {values.shape}, not {_VALUES} for each image")
    if not ((values >= darkest) & (values <= 1)).all():
        raise ValueError(f"its pixel values are not all between {darkest} and 1")
    pixels = np.rint((values - darkest) / (1 - darkest) * 255).astype(np.uint8)
    return checked_images(pixels.reshape(-1, *_SHAPE), _SHAPE)
