"""A folder of image files, labelled by its subfolders or by a table."""

import os
import posixpath
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from unshift.data.image_files import image_set
from unshift.data.images import has_image_suffix, is_image_file
from unshift.data.imageset import ImageSet
from unshift.data.label_sources import Labels, labelled_by
from unshift.data.labels import with_label_sets, with_labels
from unshift.errors import UnshiftError
from unshift.files import PathLike
from unshift.words import counted

_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})
# What lies beside pictures and holds none, so that nobody expects it to be read.
_COMPANIONS = re.compile(
    r"(.*\.(txt|md|csv|tsv|xlsx?|jsonl?|ndjson|xml|ya?ml|html?|log|ini|db|py|ipynb|resume)"
    r"|.*\.(safetensors|ckpt|pth?|onnx)|DICOMDIR|README|LICEN[CS]E)",
    flags=re.IGNORECASE | re.DOTALL,
)
_MOST_SUFFIXES_LISTED = 4
_AFFIX = r"(?:set|data|dataset|images?|imgs?|split|seg|[\W\d_])*"
_SPLIT = re.compile(
    rf"{_AFFIX}(train|val|test|dev|eval|holdout)(?:ing|id|idation|uation)?{_AFFIX}[ab]?", flags=re.IGNORECASE
)


def open_folder(
    root: PathLike,
    *,
    labels: Labels | None = None,
    multilabel: bool = False,
    classes: Sequence[str] | None = None,
    keep_grey: bool = False,
) -> ImageSet:
    """Every image under `root`, sorted by path, or the one image that `root` is. Nothing is decoded yet."""
    root = Path(root)
    if root.is_file() and is_image_file(root):
        folder, files = root.parent, [root.name]
    elif root.is_dir():
        folder, files = root, list_images(root)
    else:
        raise UnshiftError(f"{root} is not a folder or an image." if root.exists() else f"There is no folder {root}.")
    return label(image_set(shown_name(root), folder, files, keep_grey=keep_grey), labels, multilabel, classes)


def list_images(folder: Path) -> list[str]:
    """The images' paths inside the folder. Other files that may hold pictures are counted in a warning."""
    others: list[str] = []
    if not (files := sorted(_image_files(folder, "", frozenset(), others))):
        rest = f", only {_described(others)}; convert them to PNG or TIFF" if others else ""
        raise UnshiftError(f"There are no images in {folder} or its subfolders{rest}.")
    if others:
        warnings.warn(f"In {shown_name(folder)}, passed over {_described(others)}.", stacklevel=2)
    return files


def shown_name(path: Path) -> str:
    """What reports call a file or folder: its own name, without the place where it lies on this machine."""
    return Path(os.path.abspath(path)).name or "the folder"


def label(images: ImageSet, labels: Labels | None, multilabel: bool, classes: Sequence[str] | None = None) -> ImageSet:
    """The images with the given labels, or else with those of their class folders if each lies in one."""
    if labels is not None:
        return labelled_by(images, labels, multilabel, classes)
    files = images.files or []
    wrapper = _wrapper(files)
    if _not_class_folders(files, wrapper, images.name):
        return images
    names = [file[len(wrapper) :].partition("/")[0] for file in files]
    return with_label_sets(images, [[name] for name in names]) if multilabel else with_labels(images, names)


def require_labels(images: ImageSet) -> ImageSet:
    if images.labels is None:
        files = images.files or []
        advice = _not_class_folders(files, _wrapper(files), images.name)
        raise UnshiftError(f"The images in {images.name} have no labels{advice or '; give them with --labels'}.")
    return images


def _wrapper(files: Sequence[str]) -> str:
    """The folders, such as an archive's own, that only lead down to the class folders."""
    if not files or not (shared := posixpath.commonpath([posixpath.dirname(end) for end in (min(files), max(files))])):
        return ""
    inside = {file[len(shared) + 1 :].partition("/")[:2] for file in files}
    subfolders = sum(bool(slash) for _, slash in inside)
    # A folder with images of its own is a class, unless they are strays among class folders.
    loose = len(inside) - subfolders
    if not loose or (subfolders > 1 and 10 * loose < len(files)):
        return f"{shared}/"
    return shared[: shared.rfind("/") + 1]


def _not_class_folders(files: Sequence[str], wrapper: str, name: str) -> str | None:
    """Why the folders in `wrapper` are not classes, and what to do, as the end of a sentence."""
    folders = {file[len(wrapper) :].partition("/")[0] for file in files if "/" in file[len(wrapper) :]}
    if splits := _splits(files, wrapper, folders):
        return (
            f": its folders {', '.join(splits)} are splits, not classes; "
            f"pass one of them, such as {name}/{wrapper}{splits[0]}"
        )
    if stray := next((file for file in files if "/" not in file[len(wrapper) :]), None):
        return f" ({stray} is not in a class folder); put each class in a subfolder, or give a table with --labels"
    return None


def _splits(files: Sequence[str], wrapper: str, folders: set[str]) -> list[str]:
    """The folders that are named as splits, training first. `train` or `valid` alone may well be a class."""
    kinds = {folder: found[1].lower() for folder in folders if (found := _SPLIT.fullmatch(folder))}
    splits = sorted(kinds, key=lambda folder: (kinds[folder] != "train", folder))
    if not splits or len(folders) > 2 * len(splits) + 1:
        return []
    prefix = f"{wrapper}{splits[0]}/"
    inside = {file.removeprefix(prefix).partition("/")[:2] for file in files if file.startswith(prefix)}
    holds_classes = kinds[splits[0]] == "train" and len(inside) > 1 and all(slash for _, slash in inside)
    return splits if len(splits) > 1 or holds_classes else []


def _described(others: Sequence[str]) -> str:
    kinds = Counter(posixpath.splitext(file)[1].lower() or "without a suffix" for file in others)
    counts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(_MOST_SUFFIXES_LISTED))
    return f"{counted(len(others), 'file')} of a kind that is not read ({counts}), such as {min(others)}"


def _image_files(folder: Path, prefix: str, ancestors: frozenset[Path], others: list[str]) -> Iterator[str]:
    if (real := folder.resolve()) in ancestors:  # a link back up the tree
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # only a link needs a call to the system
                yield from _image_files(Path(entry), f"{prefix}{entry.name}/", ancestors | {real}, others)
            elif has_image_suffix(entry.name) or is_image_file(entry):
                yield prefix + entry.name
            elif not _COMPANIONS.fullmatch(entry.name):
                others.append(prefix + entry.name)
