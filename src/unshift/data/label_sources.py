"""Labels from a table, a mapping or a list, joined to the images that they name."""

import math
import os
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from unshift.data.file_finder import FileFinder
from unshift.data.imageset import ImageSet
from unshift.data.label_table import Entry, LabelTable, is_missing, read_entries
from unshift.data.labels import NONE, is_none, lacking_classes, one_spelling, with_label_sets, with_labels
from unshift.data.text import read_text
from unshift.errors import UnshiftError
from unshift.files import PathLike

Labels = PathLike | LabelTable | Mapping[Any, Any] | Sequence[Any]

SHEET_HEADER = ("file", "label", "asked")  # of the table that `unshift label` writes


def read_labels(images: ImageSet, labels: Labels, classes: Sequence[str] | None = None) -> dict[int, str]:
    """The class name of each image that `labels` labels, by its index, in the images' order.

    Pass the model's `classes`: its own names are never taken for a missing value, nor for one another.
    """
    return {index: names[0] for index, names in _joined(images, labels, False, classes)[0].items()}


def labelled_by(images: ImageSet, labels: Labels, multilabel: bool, classes: Sequence[str] | None = None) -> ImageSet:
    """Those of the images to which `labels` gives a class. With several labels an image, "(none)" is the empty set."""
    found, columns = _joined(images, labels, multilabel, classes)
    if len(found) < len(images):
        example = next(file for index, file in enumerate(_files(images)) if index not in found)
        warnings.warn(
            f"Left out {len(images) - len(found):,} of {len(images):,} images that have no label in "
            f"{_name(labels)}, such as {example}.",
            stacklevel=2,
        )
    none = {name for name in set().union(columns, *found.values()) if is_none(name, classes)}
    named = {index: [name for name in names if name not in none] for index, names in found.items()}
    kept = {index: names for index, names in named.items() if names or multilabel}
    if not kept:
        raise UnshiftError(f"Every label in {_name(labels)} is {NONE}; some images need a class.")
    if len(kept) < len(found):
        warnings.warn(f"Left out {len(found) - len(kept):,} of {len(images):,} images as {NONE}.", stacklevel=2)
    if len(kept) < len(images):
        images = images.subset(list(kept))
    if multilabel:
        return with_label_sets(images, list(kept.values()), [name for name in columns if name not in none])
    return with_labels(images, [names[0] for names in kept.values()])


def is_sheet(labels: Labels | None) -> bool:
    """Whether `unshift label` wrote them. Nobody typed their names, so one that is unknown is no slip."""
    path = labels.path if isinstance(labels, LabelTable) else labels
    if not isinstance(path, str | os.PathLike):
        return False
    return re.match(r"\W*" + r"\W+".join(SHEET_HEADER) + r"\b", read_text(Path(path), "label file")) is not None


def declared_classes(labels: Labels | None, names: Iterable[str], classes: Sequence[str] | None) -> list[str]:
    """Those of the labels' `names` that were added as new classes in `unshift label`."""
    return lacking_classes(names, classes) if classes and is_sheet(labels) else []


def _joined(
    images: ImageSet, labels: Labels, multilabel: bool, classes: Sequence[str] | None
) -> tuple[dict[int, list[str]], list[str]]:
    files = _files(images)
    columns: list[str] = []
    matches: Iterable[tuple[int, ...]]
    if isinstance(labels, str | os.PathLike | LabelTable):
        table = labels if isinstance(labels, LabelTable) else LabelTable(labels)
        entries, columns = read_entries(table, finder := FileFinder(files), multilabel, classes)
        matches = finder.find_all(entry.file for entry in entries)
    elif hasattr(labels, "items"):  # a pandas Series too
        entries = [Entry("The mapping of labels", str(file), _names(value, classes)) for file, value in labels.items()]
        matches = FileFinder(files).find_all(entry.file for entry in entries)
    elif len(labels) == len(files):
        pairs = zip(files, labels, strict=True)
        entries = [Entry("The list of labels", file, _names(value, classes)) for file, value in pairs]
        matches = ((index,) for index in range(len(files)))
    else:
        raise UnshiftError(f"There are {len(labels):,} labels for the {len(files):,} images of {images.name}.")

    written = (name for entry in entries for name in entry.names or ())
    spelling = one_spelling(written, columns or classes, _name(labels))
    found: dict[int, list[str]] = {}
    gone: list[str] = []
    for (where, file, names), indices in zip(entries, matches, strict=True):
        if not indices and (gone or is_sheet(labels)):
            gone.append(file)
            continue
        if not indices:
            raise UnshiftError(f"{where} names {file!r}, which is not an image in {images.name}.")
        if files[indices[0]] != files[indices[-1]]:
            raise UnshiftError(f"{where} names {file!r}, which could be {files[indices[0]]} or {files[indices[-1]]}.")
        for index in indices if names or (multilabel and names is not None) else ():
            known = found[index] = list(dict.fromkeys([*found.get(index, ()), *map(spelling.__getitem__, names or ())]))
            if not multilabel and len(known) > 1:
                raise UnshiftError(
                    f"{where} labels {files[index]} as {known[-1]!r}, but it is also {known[0]!r}; "
                    "if images have several labels, pass --task multilabel."
                )
    if not found:
        raise UnshiftError(f"No image of {images.name} has a label in {_name(labels)}.")
    if gone:
        warnings.warn(
            f"{images.name} no longer has {len(gone):,} of the images in {_name(labels)}, such as {gone[0]}.",
            stacklevel=3,
        )
    return dict(sorted(found.items())), columns


def _files(images: ImageSet) -> Sequence[str]:
    return images.files or [str(index) for index in range(len(images))]


def _names(value: Any, classes: Sequence[str] | None) -> list[str] | None:
    value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's and torch's numbers
    if isinstance(value, list | tuple | set | frozenset):
        return sorted(map(str, value))
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    return None if is_missing(str(value).strip(), classes) else [str(value).strip()]


def _name(labels: Labels) -> str:
    path = labels.path if isinstance(labels, LabelTable) else labels
    return Path(path).name if isinstance(path, str | os.PathLike) else "the given labels"
