"""Corrupted sets, by path or by name."""

from pathlib import Path

from unshift.data.datasets.corrupted_arrays import read_cifar10_c, read_mnist_c, read_sample
from unshift.data.datasets.corrupted_folders import read_generated, read_imagenet_c
from unshift.data.datasets.downloads import Download, fetch
from unshift.data.datasets.parts import CorruptedSet
from unshift.errors import UnshiftError, unknown_name
from unshift.files import PathLike

# Each benchmark's reader, and the folder that usually holds it.
_LAYOUTS = {
    "mnist-c": (read_mnist_c, "mnist_c"),
    "cifar10-c": (read_cifar10_c, "CIFAR-10-C"),
    "imagenet-c": (read_imagenet_c, "ImageNet-C"),
}
_IMAGENET_C_PAGE = "https://zenodo.org/records/2235448"

BENCHMARKS = tuple(_LAYOUTS)
DOWNLOADS = {
    "mnist-c": Download(
        ["https://zenodo.org/records/3239543/files/mnist_c.zip"],
        "sha256:af9ee8c6a815870c7fdde5af84c7bf8db0bcfa1f41056db83871037fba70e493",
        unpacks_to="mnist_c",
    ),
    "cifar10-c": Download(
        ["https://zenodo.org/records/2535967/files/CIFAR-10-C.tar"],
        "sha256:c72763e101c723b7c507b96205f7e938912a5d587376173b825850cf3cb876a7",
        unpacks_to="CIFAR-10-C",
    ),
}


def find_corrupted(path: PathLike) -> CorruptedSet | None:
    """The corrupted set at `path` or in its usual folder there, or None if there is none. A damaged one raises."""
    path = Path(path)
    if found := read_sample(path) or read_generated(path):
        return found
    sets = {name: found for name in BENCHMARKS if (found := _find_benchmark(name, path))}
    if len(sets) > 1:
        raise UnshiftError(f"{path} holds {' and '.join(sets)}; give the folder of one of them.")
    return next(iter(sets.values()), None)


def open_corrupted(path: PathLike) -> CorruptedSet:
    if found := find_corrupted(path):
        return found
    if not Path(path).exists():
        raise UnshiftError(f"There is no corrupted set at {path}: no such file or folder.")
    raise UnshiftError(
        f"{path} is not laid out as MNIST-C (NAME/test_images.npy), CIFAR-10-C (NAME.npy), "
        "ImageNet-C (NAME/SEVERITY/CLASS/IMAGE) or an .npz sample."
    )


def open_benchmark(name: str, root: PathLike, *, download: bool = False, progress: bool = False) -> CorruptedSet:
    """One of `BENCHMARKS` in the folder `root`. With `download`, it is fetched if it is absent."""
    if name not in BENCHMARKS:
        raise unknown_name("benchmark", name, BENCHMARKS)
    root = Path(root)
    if download and name in DOWNLOADS and not _find_benchmark(name, root):
        fetch(DOWNLOADS[name], root, progress=progress)
    if found := _find_benchmark(name, root):
        return found
    if name not in DOWNLOADS:
        remedy = f"it has no known checksum, so fetch it yourself from {_IMAGENET_C_PAGE} and unpack it there"
    elif (folder := root / _LAYOUTS[name][1]).exists():
        remedy = f"{folder} lacks its files, so remove that folder and pass --download"
    else:
        remedy = "unpack it there, or pass --download"
    raise UnshiftError(f"There is no {name} in {root}: {remedy}.")


def _find_benchmark(name: str, root: Path) -> CorruptedSet | None:
    read, usual_folder = _LAYOUTS[name]
    for folder in (root, root / usual_folder):
        if found := read(folder):
            return read_generated(folder) or found  # generated images can have ImageNet-C's layout and size
    return None
