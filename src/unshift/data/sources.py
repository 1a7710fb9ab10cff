"""Whatever a user calls images, as an ImageSet: the one conversion that all verbs share."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from unshift.data.folder import label, list_images, open_folder, shown_name
from unshift.data.image_files import image_set
from unshift.data.images import ImageSource, has_image_suffix, is_image_file, path_of
from unshift.data.imageset import ImageSet
from unshift.data.label_sources import Labels, labelled_by, read_labels
from unshift.data.label_table import LabelTable
from unshift.data.text import read_text
from unshift.errors import UnshiftError, unknown_name

__all__ = ["ImageSources", "LabelTable", "Labels", "is_image_source", "name_and_folder", "open_images", "read_labels"]

ImageSources = ImageSet | ImageSource | Iterable[ImageSource]

_LIST_SUFFIXES = (".txt", ".lst", ".list", ".csv", "")
_LINES_PROBED = 100


def open_images(
    images: ImageSources,
    *,
    labels: Labels | None = None,
    multilabel: bool = False,
    classes: Sequence[str] | None = None,
    split: str = "test",
    download: bool = False,
    limit: int | None = None,
) -> ImageSet:
    """The images, listed and labelled. Nothing is decoded yet.

    Args:
        images: A folder, one image, a text file with a path on each line, a list of paths or PIL images, or a data set
            as `NAME:DIR`, or as `NAME` for the folder data/NAME.
        labels: A table, a mapping from file to class name(s), or a list with an entry for each image. Images without
            a label are left out. By default, class folders give the labels, if there are any.
        multilabel: Whether an image may have several classes. The labels are then (images, classes) of 0 and 1.
        classes: The model's class names, which win in reading `labels`: `NA` may be one, and `a` and `A` two.
        split: The part of a named data set, "train" or "test".
        download: Whether to fetch a named data set that is absent.
        limit: Keep at most this many images, evenly spread.
    """
    if isinstance(images, ImageSet):
        opened = images if labels is None else labelled_by(images.unlabelled(), labels, multilabel, classes)
    elif isinstance(images, str) and _names_data_set(images):
        opened = _open_data_set(images, labels, split, download)
    elif not isinstance(images, str | os.PathLike):
        listed = _open_list([images] if isinstance(images, Image.Image) else _listed(images))
        opened = label(listed, labels, multilabel, classes)
    elif Path(images).is_file() and Path(images).suffix.lower() in _LIST_SUFFIXES and not is_image_file(images):
        opened = label(_open_list_file(Path(images)), labels, multilabel, classes)
    else:
        opened = open_folder(images, labels=labels, multilabel=multilabel, classes=classes)
    if multilabel and opened.labels is not None and opened.labels.ndim == 1:
        indices = np.arange(len(opened.classes) if opened.classes else opened.labels.max() + 1)
        opened = replace(opened, labels=(opened.labels[:, None] == indices).astype(np.int64))
    return opened.spread(limit)


def is_image_source(images: object) -> bool:
    """Whether `open_images` takes these, as it does not take tensors, Datasets and batches."""
    if isinstance(images, list | tuple | set | frozenset):
        return bool(images) and isinstance(next(iter(images)), str | os.PathLike | Image.Image)
    return isinstance(images, ImageSet | str | os.PathLike | Image.Image)


def name_and_folder(source: str) -> tuple[str, Path]:
    name, _, root = source.partition(":")
    return name, Path(root).expanduser() if root else Path("data", name)


def _names_data_set(source: str) -> bool:
    if os.path.exists(source):
        return False
    from unshift.data.datasets import DATASETS  # slow to import, and a folder does not need it

    return source in DATASETS or re.match(r"[\w-]{2,}:", source) is not None  # one letter before the colon is a drive


def _open_data_set(source: str, labels: Labels | None, split: str, download: bool) -> ImageSet:
    from unshift.data.datasets import DATASETS, open_dataset

    name, folder = name_and_folder(source)
    if name not in DATASETS:
        raise unknown_name("data set", name, DATASETS)
    if labels is not None:
        raise UnshiftError(f"The data set {name} has its own labels; leave out the label file.")
    return open_dataset(name, folder, split=split, download=download, progress=True)


def _listed(images: Iterable[ImageSource]) -> Iterator[ImageSource]:
    """Each path or PIL image, with folders replaced by their images."""
    if isinstance(images, set | frozenset):
        images = sorted(images, key=str)
    for item in images if isinstance(images, Iterable) else [images]:
        if not isinstance(item, str | os.PathLike | Image.Image):
            raise UnshiftError(f"Images must be a folder, or a list of paths or PIL images, not {type(item).__name__}.")
        if not isinstance(item, Image.Image) and os.path.isdir(item):
            yield from (os.path.join(item, file) for file in list_images(Path(item)))
        else:
            yield item


def _open_list(images: Iterable[ImageSource], name: str | None = None, listed: Sequence[str] = ()) -> ImageSet:
    """Files go by their path inside the folder that they share, and images without a file by their place."""
    if not (sources := list(images)):
        raise UnshiftError("The list of images is empty.")
    paths = [path_of(source) for source in sources]
    try:
        root = os.path.commonpath({os.path.dirname(os.path.abspath(path)) for path in paths if path})
    except ValueError:  # there are no files, or they are on several drives
        root = ""
    files = [
        os.path.abspath(path)[len(root) :].replace(os.sep, "/").lstrip("/") if path else str(place)
        for place, path in enumerate(paths)
    ]
    name = name or (shown_name(Path(root)) if root else "the given images")
    opened = image_set(name, Path(root) if root else None, files, sources)
    return replace(opened, listed=listed or [path or file for path, file in zip(paths, files, strict=True)])


def _open_list_file(path: Path) -> ImageSet:
    """Relative paths start at the list's own folder, or at the current one if more of them are found from there."""
    lines = [line.strip().strip('"') for line in read_text(path, "list of images").splitlines()]
    lines = [line for line in lines if line and (has_image_suffix(line) or not line.startswith("#"))]
    if lines and not has_image_suffix(lines[0]) and re.fullmatch(r"\w+", lines[0]):
        del lines[0]  # a heading
    paths = [line if os.path.exists(line) else line.replace("\\", "/") for line in lines]

    def found_from(folder: Path) -> int:
        return sum(os.path.isfile(folder / each) for each in paths[:_LINES_PROBED])

    if not found_from(start := max(path.parent, Path(), key=found_from)):
        raise UnshiftError(f"{path} is not a folder, an image, or a list with the path of an image on each line.")
    return _open_list((os.path.join(start, each) for each in paths), listed=lines)
