"""A table of file names and labels, as people and spreadsheets save it."""

import csv
import io
import posixpath
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from unshift.data.labels import class_key
from unshift.errors import UnshiftError

MAX_CSV_BYTES = 256 * 2**20

_SEPARATORS = ",;\t|"
_NO_VALUE = re.compile(r"|NaN|#N/A|#[A-Z/0]+[!?]")  # an empty cell, or a formula that failed
_HEADER_WITHIN = 50  # rows
# In order of preference, without case, spaces or punctuation.
_FILE_HEADINGS = ("file", "filename", "filepath", "path", "imagepath", "imagename", "image", "img", "imageid", "id")
_LABEL_HEADINGS = ("label", "class", "classname", "category", "target", "classindex", "classid", "wnid")


def read_label_csv(path: Path, files: Sequence[str]) -> dict[int, str]:
    """The class name of each index in `files` that the table labels, in the order of `files`."""
    finder = _FileFinder(files)
    labels: dict[int, str] = {}
    for line, file, label in _entries(path, finder):
        where = f"Line {line} of {path}"
        found = finder.find(file)
        if not found:
            raise UnshiftError(f"{where} names {file!r}, which is not an image in the folder.")
        if len(found) > 1:
            raise UnshiftError(f"{where} names {file!r}, which could be {files[found[0]]} or {files[found[1]]}.")
        if _NO_VALUE.fullmatch(label):
            raise UnshiftError(f"{where} gives no label for {file!r}.")
        if class_key(earlier := labels.setdefault(found[0], label)) != class_key(label):
            raise UnshiftError(f"{where} labels {files[found[0]]} as {label!r}, but an earlier line as {earlier!r}.")
    if not labels:
        raise UnshiftError(f"{path} has no rows under its header.")
    if unlisted := [file for index, file in enumerate(files) if index not in labels]:
        warnings.warn(
            f"Left out {len(unlisted):,} of {len(files):,} images that {path} does not list, such as {unlisted[0]}.",
            stacklevel=2,
        )
    return dict(sorted(labels.items()))


def _entries(path: Path, finder: "_FileFinder") -> Iterator[tuple[int, str, str]]:
    text = _read_text(path)
    try:
        separator, header_line, columns = _layout(text, path, finder)
        header: list[str] = []
        for line, cells in _rows(text, separator):
            if line == header_line:
                header = cells
            elif line > header_line and cells != header:  # joined tables repeat their header
                if any(cells[len(header) or 2 :]):
                    raise UnshiftError(
                        f"Line {line} of {path} has too many cells; put quotes around a name that holds {separator!r}."
                    )
                file, label = (cells[column] if column < len(cells) else "" for column in columns)
                yield line, file, label
    except csv.Error as error:
        raise UnshiftError(f"{path} is not a CSV table ({error}).") from error


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise UnshiftError(f"There is no label file at {path}.")
    if path.stat().st_size > MAX_CSV_BYTES:
        raise UnshiftError(f"{path} is past the limit of {MAX_CSV_BYTES // 2**20} MiB for a label file.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UnshiftError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'.") from error


def _layout(text: str, path: Path, finder: "_FileFinder") -> tuple[str, int, tuple[int, int]]:
    """The separator, the header's line (0 if there is none), and the columns of the file and the label."""
    openings = {separator: list(islice(_rows(text, separator), _HEADER_WITHIN)) for separator in _SEPARATORS}
    for separator, rows in openings.items():
        for line, cells in rows:
            headings = [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]
            file, label = _heading(headings, _FILE_HEADINGS), _heading(headings, _LABEL_HEADINGS)
            if file and label:
                if headings.count(file) + headings.count(label) > 2:
                    raise UnshiftError(f"Line {line} of {path} has two columns named {file} or {label}; remove one.")
                return separator, line, (headings.index(file), headings.index(label))
    for separator, rows in openings.items():
        if rows and len(first := rows[0][1]) == 2 and finder.find(first[0]):
            return separator, 0, (0, 1)
    raise UnshiftError(f"{path} needs a header row with the columns file and label.")


def _heading(headings: Sequence[str], wanted: Sequence[str]) -> str | None:
    return next((name for stem in wanted for name in (stem, f"{stem}s") if name in headings), None)


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


class _FileFinder:
    """Finds a file by its path in the folder, a longer path that ends so, or its bare name with or without suffix."""

    def __init__(self, files: Sequence[str]) -> None:
        self._exact = {file: index for index, file in enumerate(files)}
        self._paths: dict[str, list[int]] = defaultdict(list)
        self._short_names: dict[str, list[int]] = defaultdict(list)
        self._prefix: str | None = None
        for index, file in enumerate(files):
            path = _path_key(file)
            name = posixpath.basename(path)
            self._paths[path].append(index)
            for short in {name, posixpath.splitext(name)[0], posixpath.splitext(path)[0]}:
                self._short_names[short].append(index)

    def find(self, written: str) -> list[int]:
        if written in self._exact:
            return [self._exact[written]]
        path = _path_key(written)
        if found := self._paths.get(path) or self._short_names.get(path):
            return found
        # All rows must place the folder alike, or train/1.png would label the folder's test/1.png.
        if self._prefix is None:
            ends = (slash.end() for slash in re.finditer("/", path))
            self._prefix = next((path[:end] for end in ends if path[end:] in self._paths), None)
        if self._prefix is not None and path.startswith(self._prefix):
            return self._paths.get(path.removeprefix(self._prefix), [])
        return []


def _path_key(path: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFKC", path).casefold().replace("\\", "/"))
