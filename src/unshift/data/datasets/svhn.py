"""SVHN's cropped digits in MATLAB files."""

from pathlib import Path

import numpy as np

from unshift.data.datasets.downloads import Download
from unshift.data.datasets.matlab import read_arrays
from unshift.data.datasets.reading import Block, checked_images, checked_labels, first_file, reading

_SHAPE = (32, 32, 3)


def expected(split: str) -> str:
    return f"{split}_32x32.mat"


def downloads(split: str) -> list[Download]:
    from torchvision.datasets import SVHN  # slow to import

    url, _, md5 = SVHN.split_list[split]
    return [Download([url], f"md5:{md5}")]


def read(root: Path, split: str) -> list[Block]:
    if not (path := first_file(root, [expected(split)])):
        return []
    with reading(path, "SVHN"):
        arrays = read_arrays(path, ["X", "y"])
        images = checked_images(np.moveaxis(arrays["X"], -1, 0), _SHAPE)
        return [Block(images, checked_labels(arrays["y"], len(images), first=1) % 10)]  # the digit 0 is class 10
