"""The names of a model's classes, from wherever users keep them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from unshift.data.class_lists import read_class_list
from unshift.data.labels import imagenet_classes
from unshift.errors import UnshiftError
from unshift.files import PathLike

Classes = PathLike | Iterable[str] | Mapping[str, int] | Mapping[int, str]

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def read_classes(given: Classes) -> list[str]:
    """Names in the order of a model's outputs, from a list, a mapping, text with commas, a file or a folder."""
    if isinstance(given, set | frozenset):
        raise UnshiftError("The classes must be in the order of the model's outputs, and a set has no order.")
    if isinstance(given, Mapping):
        names = _from_mapping(given)
    elif not isinstance(given, str | os.PathLike):
        names = [str(name) for name in given]
    elif os.path.isdir(given):
        names = _from_folder(Path(given))
    elif os.path.isfile(given):
        names = read_class_list(Path(given))
    elif given == "imagenet":
        names = list(imagenet_classes().values())
    elif isinstance(given, str) and "," in given:
        names = [name.strip() for name in given.split(",")]
    else:
        raise UnshiftError(f"The classes {str(given)!r} are not a file, a folder, or names with commas between.")
    if not names or not all(name.strip() for name in names):
        raise UnshiftError("The classes need a name for each of the model's outputs, numbered from 0 without gaps.")
    return names


def names_in(value: Any) -> list[str] | None:
    """The names in a stored list or mapping. None for anything else, and for transformers' placeholders."""
    names = _from_mapping(value) if isinstance(value, Mapping) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return None
    return None if names == [f"LABEL_{output}" for output in range(len(names))] else names


def _from_mapping(mapping: Mapping[Any, Any]) -> list[str] | None:
    """From name to index, or from index to name."""
    by_value = {str(index): name for name, index in mapping.items() if not isinstance(index, str)}
    for by_index in (by_value, {str(index): name for index, name in mapping.items()}):
        names = [by_index.get(str(index)) for index in range(len(mapping))]
        if all(isinstance(name, str | int) for name in names):
            return [str(name) for name in names]
    return None


def _from_folder(folder: Path) -> list[str]:
    """In the order of torchvision's ImageFolder, which puts "10" before "2", and "Zebra" before "ant"."""
    names = sorted(entry.name for entry in folder.iterdir() if entry.is_dir() and not entry.name.startswith("."))
    names = [name for name in names if name != "__MACOSX"]
    training = [name for name in names if name.lower() in ("train", "training")]
    if len(names) == 1 or (training and {name.lower() for name in names} <= _SPLITS):
        return _from_folder(folder / (training or names)[0])
    if not names:
        raise UnshiftError(f"{folder} has no class folders to take the names from.")
    return names
