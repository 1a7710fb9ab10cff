"""The clean data sets, by name."""

from pathlib import Path

from unshift.data.datasets import cifar10, mnist, svhn, usps
from unshift.data.datasets.downloads import fetch
from unshift.data.datasets.reading import CIFAR10_CLASSES, DIGITS, image_set
from unshift.data.imageset import ImageSet
from unshift.errors import UnshiftError, unknown_name
from unshift.files import PathLike

# Each layout has `read(root, split)`, which is empty if its files are absent, `expected(split)` and `downloads(split)`.
_LAYOUTS = {"mnist": mnist, "usps": usps, "svhn": svhn, "cifar10": cifar10}
_SPLITS = ("train", "test")

DATASETS = tuple(_LAYOUTS)


def open_dataset(name: str, root: PathLike, *, split: str, download: bool = False, progress: bool = False) -> ImageSet:
    """The "train" or "test" images in the folder `root`. With `download`, files that are absent are fetched."""
    if name not in DATASETS:
        raise unknown_name("data set", name, DATASETS)
    if split not in _SPLITS:
        raise unknown_name("split", split, _SPLITS)
    layout, root = _LAYOUTS[name], Path(root)
    if root.is_file():
        raise UnshiftError(f"{root} is a file; give the folder that holds {name}.")
    blocks = layout.read(root, split)
    if not blocks and download:
        for file in layout.downloads(split):
            fetch(file, root, progress=progress)
        blocks = layout.read(root, split)
    if not blocks:
        raise UnshiftError(
            f"There is no {name} {split} set in {root}: put {layout.expected(split)} there, or pass --download."
        )
    return image_set(f"{name} {split}", blocks, CIFAR10_CLASSES if name == "cifar10" else DIGITS)
