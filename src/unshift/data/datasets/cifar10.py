"""CIFAR-10 in binary records, or in the official Python pickles."""

from pathlib import Path

import numpy as np

from unshift.data.datasets.downloads import Download
from unshift.data.datasets.reading import Block, checked_labels, reading
from unshift.errors import UnshiftError

SHAPE = (32, 32, 3)

_PICKLE_FOLDER = "cifar-10-batches-py"
_RECORD_BYTES = 1 + 3 * 32 * 32
_BINARY_FILES = {"train": "data_batch_[1-5].bin", "test": "test_batch.bin"}


def expected(split: str) -> str:
    return f"{_BINARY_FILES[split]} or the folder {_PICKLE_FOLDER}"


def downloads(split: str) -> list[Download]:
    from torchvision.datasets import CIFAR10  # slow to import

    return [Download([CIFAR10.url], f"md5:{CIFAR10.tgz_md5}", unpacks_to=_PICKLE_FOLDER)]


def read(root: Path, split: str) -> list[Block]:
    for folder in (root, root / "cifar-10-batches-bin"):
        if files := sorted(filter(Path.is_file, folder.glob(_BINARY_FILES[split]))):
            return [_from_records(file) for file in files]
    for folder in (root / _PICKLE_FOLDER, root.resolve()):
        if folder.name == _PICKLE_FOLDER and folder.is_dir():
            return [_from_pickles(folder, split)]
    return []


def _from_records(path: Path) -> Block:
    with reading(path, "CIFAR-10"):
        size = path.stat().st_size
        if not size or size % _RECORD_BYTES:
            raise ValueError(f"its {size:,} bytes are not one or more whole records of {_RECORD_BYTES:,}")
        records = np.memmap(path, dtype=np.uint8, mode="r").reshape(-1, _RECORD_BYTES)
        images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        return Block(images, checked_labels(records[:, 0], len(records)))


def _from_pickles(folder: Path, split: str) -> Block:
    """A pickle can run code. torchvision opens these only if their checksums are the official ones."""
    from torchvision.datasets import CIFAR10

    try:
        dataset = CIFAR10(folder.parent, train=split == "train")
    except RuntimeError as error:
        raise UnshiftError(
            f"The pickles in {folder} are incomplete or not the official ones, and no others are opened; "
            "remove the folder and download it again, or use CIFAR-10's binary version."
        ) from error
    return Block(dataset.data, np.array(dataset.targets, dtype=np.int64))
