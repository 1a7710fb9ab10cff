"""The names of a model's classes, from wherever users keep them."""

from collections.abc import Sequence
from pathlib import Path

from unshift.files import PathLike


def read_classes(given: Sequence[str] | PathLike) -> list[str]:
    if isinstance(given, list | tuple):
        return list(given)
    path = Path(given)
    if path.is_dir():
        return sorted(entry.name for entry in path.iterdir() if entry.is_dir())
    return path.read_text().splitlines() if path.is_file() else str(given).split(",")
