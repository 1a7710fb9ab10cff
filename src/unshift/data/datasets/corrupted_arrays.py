"""Corrupted sets in NumPy files: MNIST-C, CIFAR-10-C, and .npz samples of either. Each reader gives None for others."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from unshift.corruptions import SUITES
from unshift.data.datasets import cifar10, mnist
from unshift.data.datasets.parts import NOT_FULL_SIZE, OFFICIAL, CorruptedSet, Part, part_name
from unshift.data.datasets.reading import (
    CIFAR10_CLASSES,
    DIGITS,
    Block,
    check_claim,
    checked_images,
    checked_labels,
    image_set,
    reading,
)
from unshift.data.imageset import ImageSet

_OFFICIAL_COUNT = 10_000  # images in each part
_CLASSES = {"mnist": DIGITS, "cifar10": CIFAR10_CLASSES}


def read_mnist_c(root: Path) -> CorruptedSet | None:
    blocks: dict[Part, Block] = {}
    for name in ("identity", *SUITES["mnist"].names):
        if (file := root / name / "test_images.npy").is_file():
            with reading(file, "MNIST-C images"):
                images = checked_images(_mapped(file), mnist.SHAPE)
            with reading(labels_file := file.with_name("test_labels.npy"), "MNIST-C labels"):
                blocks[name, None] = Block(images, checked_labels(_mapped(labels_file), len(images)))
    parts = _parts("mnist", blocks)
    clean = parts.pop(("identity", None), None)
    return CorruptedSet("MNIST-C", "mnist", _origin(parts), parts, clean) if parts else None


def read_cifar10_c(root: Path) -> CorruptedSet | None:
    suite = SUITES["cifar10"]
    blocks: dict[Part, Block] = {}
    for name in suite.names:
        if (file := root / f"{name}.npy").is_file():
            with reading(file, "CIFAR-10-C images"):
                images = checked_images(_mapped(file), cifar10.SHAPE)
                count, left_over = divmod(len(images), len(suite.severities))
                if left_over:
                    raise ValueError(f"its {len(images):,} images do not split into five severities")
            with reading(labels_file := root / "labels.npy", f"the labels of {file.name}"):
                whole = Block(images, checked_labels(_mapped(labels_file), len(images)))
            for index, severity in enumerate(suite.severities):
                blocks[name, severity] = whole[index * count : (index + 1) * count]
    parts = _parts("cifar10", blocks)
    return CorruptedSet("CIFAR-10-C", "cifar10", _origin(parts), parts) if parts else None


def read_sample(path: Path) -> CorruptedSet | None:
    """An archive of `images`, `labels`, `corruption` and, for CIFAR-10-C, `severity`, each with one row an image."""
    if path.suffix.lower() != ".npz" or not path.is_file():
        return None
    with reading(path, "a sample of MNIST-C or CIFAR-10-C"), ZipFile(path) as archive:
        graded = "severity.npy" in archive.namelist()
        suite = SUITES["cifar10" if graded else "mnist"]
        images = checked_images(_member(archive, "images"), cifar10.SHAPE if graded else mnist.SHAPE)
        labels = checked_labels(_member(archive, "labels"), len(images))
        names = _member(archive, "corruption")
        severities = _member(archive, "severity") if graded else np.full(len(images), None)
        if not names.shape == severities.shape == labels.shape:
            raise ValueError("it does not name one corruption and severity for each image")
        rows: dict[Part, list[int]] = {part: [] for part in suite.parts}
        for row, part in enumerate(zip(names.astype(str).tolist(), severities.tolist(), strict=True)):
            if part not in rows:
                raise ValueError(f"the {suite.name} suite has no corruption {part_name(part)!r}")
            rows[part].append(row)
    parts = _parts(suite.name, {part: Block(images[chosen], labels[chosen]) for part, chosen in rows.items() if chosen})
    return CorruptedSet(path.name, suite.name, "a generated sample, not the official files", parts)


def _parts(suite: str, blocks: dict[Part, Block]) -> dict[Part, ImageSet]:
    return {part: image_set(part_name(part), [block], _CLASSES[suite]) for part, block in blocks.items()}


def _origin(parts: dict[Part, ImageSet]) -> str:
    return OFFICIAL if all(len(images) == _OFFICIAL_COUNT for images in parts.values()) else NOT_FULL_SIZE


def _mapped(path: Path) -> NDArray:
    return npy.open_memmap(path, mode="r")


def _member(archive: ZipFile, name: str) -> NDArray:
    if f"{name}.npy" not in archive.namelist():
        raise ValueError(f"it has no array named {name!r}")
    with archive.open(f"{name}.npy") as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        check_claim(shape, dtype.itemsize)
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
