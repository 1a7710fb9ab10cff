"""A folder of image files, labelled by its subfolders or by a CSV."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from unshift.data.images import read_image
from unshift.data.imageset import ImageSet
from unshift.data.label_csv import read_label_csv
from unshift.data.labels import with_labels
from unshift.errors import UnshiftError
from unshift.files import PathLike

_READABLE = ".jpg .jpeg .jpe .jfif .png .webp .tif .tiff .bmp .gif .ppm .pgm .pbm .pnm .jp2 .avif"
# Listed so that they are reported as skipped, and not passed over in silence.
_UNREADABLE = ".heic .heif .jxl .dng .cr2 .cr3 .nef .arw"
_SUFFIXES = tuple(f"{_READABLE} {_UNREADABLE}".split())
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})


def open_folder(root: PathLike, *, labels: PathLike | None = None) -> ImageSet:
    """Every image under `root`, sorted by path, or the one image that `root` is. Nothing is decoded yet.

    Labels come from the CSV `labels`, or else from the first level of subfolders if every image lies in one.
    """
    root = Path(root)
    if root.is_file() and root.name.lower().endswith(_SUFFIXES):
        folder, files = root.parent, [root.name]
    elif root.is_dir():
        folder, files = root, sorted(_image_files(root, "", frozenset()))
    else:
        raise UnshiftError(f"{root} is not a folder or an image." if root.exists() else f"There is no folder {root}.")
    if not files:
        raise UnshiftError(f"There are no images in {root} or its subfolders.")

    images = ImageSet(str(root), len(files), lambda index: read_image(folder / files[index]), files=files)
    if labels is not None:
        names = read_label_csv(Path(labels), files)
        return with_labels(images.subset(list(names)), list(names.values()))
    if _outside_class_folders(files) is None:
        return with_labels(images, [file.partition("/")[0] for file in files])
    return images


def require_labels(images: ImageSet) -> ImageSet:
    if images.labels is None:
        stray = _outside_class_folders(images.files or [])
        cause = f" ({stray} is not in a class folder)" if stray else ""
        raise UnshiftError(
            f"The images in {images.name} have no labels{cause}; "
            "put each class in a subfolder, or give a CSV with the columns file and label."
        )
    return images


def _outside_class_folders(files: Sequence[str]) -> str | None:
    return next((file for file in files if "/" not in file), None)


def _image_files(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    if (real := folder.resolve()) in ancestors:  # a link back up the tree
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if os.path.isdir(entry):
                yield from _image_files(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
            elif entry.name.lower().endswith(_SUFFIXES):
                yield prefix + entry.name
