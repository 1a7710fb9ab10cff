"""The labels in a table: one column of class names, or one column of 0 and 1 for each class."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from unshift.data.cells import cell_text
from unshift.data.file_finder import FileFinder
from unshift.data.labels import class_key
from unshift.data.table import LABEL_HEADINGS, Table, cell, is_among, is_index, read_table
from unshift.errors import UnshiftError
from unshift.files import PathLike

# What R, pandas, SQL and spreadsheets write for a missing value or a failed formula. `Na` is an element.
_NO_VALUE = re.compile(
    r"|NA|na|[Nn][./][Aa]\.?|<NA>|NaN|nan|NAN|NULL|[Nn]ull|\\N|#N/A|#[A-Z/0]+[!?]|[-?.\u2013\u2014]+"
)
_TICKS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False, "": False}
_NOTE_HEADINGS = ("note", "comment", "remark", "split", "set", "fold")
_LABEL_STUDIOS_OWN = ("annotation_id", "annotator", "agreement", "created_at", "updated_at", "id", "lead_time")
_MOST_COLUMNS_LISTED = 12


@dataclass(frozen=True)
class LabelTable:
    """A table of labels, with the columns to use where its content leaves that open.

    Args:
        path: A CSV, or lines of `path label`.
        file_column: The heading of the column that names the images, or its number from 1.
        label_column: Likewise for the labels. Several, with commas between, are columns of 0 and 1, one for each class.

    Example:
        >>> labels = LabelTable("metadata.csv", file_column="image_id", label_column="dx")
    """

    path: PathLike
    file_column: str | None = None
    label_column: str | None = None


class Entry(NamedTuple):
    where: str  # the start of a sentence
    file: str
    names: list[str] | None  # None where the label is missing


def is_missing(label: str, classes: Sequence[str] | None = None) -> bool:
    """Whether the label is a program's word for no value, and not the name of one of a model's `classes`."""
    return _NO_VALUE.fullmatch(label) is not None and not (label and label in (classes or ()))


def read_entries(
    source: LabelTable, finder: FileFinder, multilabel: bool, classes: Sequence[str] | None
) -> tuple[list[Entry], list[str]]:
    """The table's rows, and its classes if it has a column for each."""
    table = read_table(Path(source.path), finder, source.file_column)
    columns = _label_columns(table, source.label_column, multilabel)
    width = len(table.header) or max(table.file_column, *columns) + 1
    runs_on = multilabel and columns == [width - 1]  # as in `a.png,cat,dog`
    for line, cells in table.rows:
        if any(cells[width:]) and not runs_on and (table.header or source.label_column is None):
            raise UnshiftError(
                f"Line {line} of {table.path} has too many cells, such as {next(filter(None, cells[width:]))!r}; "
                f"keep one label, and put quotes around a name that holds {table.separator!r}."
            )
    headings = [cell(table.header, column) for column in columns] if len(columns) > 1 else []
    if headings:
        labels = [_ticked(table, line, cells, columns, multilabel) for line, cells in table.rows]
    elif multilabel:
        end = None if runs_on else columns[0] + 1
        texts = [",".join(filter(None, cells[columns[0] : end])) for _, cells in table.rows]
        labels = _lists(list(map(cell_text, texts)), classes)
    else:
        labels = _single([cell_text(cell(cells, columns[0])) for _, cells in table.rows], classes)
    rows = zip(table.rows, labels, strict=True)
    entries = [Entry(f"Line {line} of {table.path}", cell(cells, table.file_column), at) for (line, cells), at in rows]
    return entries, headings


def _label_columns(table: Table, wanted: str | None, multilabel: bool) -> list[int]:
    if wanted is not None:
        columns = [
            table.column_named(name.strip()) for name in ([wanted] if wanted in table.header else wanted.split(","))
        ]
        if table.file_column in columns:
            raise UnshiftError(f"In {table.path}, {table.title(table.file_column)} names the images, not their labels.")
        return columns
    width = len(table.header) or max(len(cells) for _, cells in table.rows)
    others = [column for column in range(width) if column != table.file_column]
    if {"annotation_id", "annotator"} <= set(table.header):
        others = [column for column in others if table.header[column] not in _LABEL_STUDIOS_OWN]
        if not others:
            raise UnshiftError(f"{table.path} has no column of labels; export it after labelling some images.")
    for heading in LABEL_HEADINGS:
        if found := [column for column in others if is_among(cell(table.header, column), [heading])]:
            if len(found) > 1:
                raise UnshiftError(f"{table.path} has two columns named {heading}; remove one.")
            return found
    others = [column for column in others if not is_among(cell(table.header, column), _NOTE_HEADINGS)] or others
    filled = [column for column in others if any(cell(cells, column) for _, cells in table.rows)] or others
    useful = [column for column in filled if column not in table.other_file_columns]
    ticks = [column for column in others if table.header and _holds_ticks(table, column) and cell(table.header, column)]
    if len(ticks) > 1 and set(useful) <= set(ticks) and len(filled) > 1:
        return [column for column in ticks if column in useful or not is_index(table.header[column])]
    if not useful and table.header and all(is_index(cell(table.header, column)) for column in filled):
        raise UnshiftError(f"{table.path} has no column of labels; add one, or choose with --label-column.")
    if len(useful or filled) == 1:
        return useful or filled
    if multilabel and not table.header and len({len(cells) for _, cells in table.rows}) > 1:
        return others[:1]
    titles = ", ".join(map(table.title, (useful or filled)[:_MOST_COLUMNS_LISTED]))
    raise UnshiftError(f"The labels in {table.path} could be any of {titles}; choose with --label-column.")


def _holds_ticks(table: Table, column: int) -> bool:
    """Most cells are enough, so that a stray value is refused by its line."""
    counts = Counter(cell(cells, column) for _, cells in table.rows)
    ticks = sum(count for value, count in counts.items() if class_key(value) in _TICKS or is_missing(value))
    return ticks > 0.8 * len(table.rows)


def _ticked(table: Table, line: int, cells: list[str], columns: Sequence[int], multilabel: bool) -> list[str] | None:
    names, unknown = [], False
    for column in columns:
        value = cell(cells, column)
        ticked = _TICKS.get(value if value in _TICKS else class_key(value))
        if ticked is None and not is_missing(value):
            raise UnshiftError(f"Line {line} of {table.path} has {value!r} under {table.title(column)}, not 0 or 1.")
        names += [cell(table.header, column)] if ticked else []
        unknown |= ticked is None
    if multilabel:
        return None if unknown else names
    return names or None


def _single(labels: Sequence[str], classes: Sequence[str] | None) -> list[list[str] | None]:
    counts = Counter(labels)
    known = classes or (["-"] if "+" in counts else None)
    missing = {label for label in counts if is_missing(label, known)}
    # Python writes a missing value as None, but where that is common it is a class, as among kinds of defect.
    if counts["None"] <= max(1, len(labels) // 20) and "none" not in map(class_key, classes or ()):
        missing.add("None")
    names = {label: None if label in missing else _choices(label) or [label] for label in counts}
    return [names[label] for label in labels]


def _choices(label: str) -> list[str] | None:
    """The names in Label Studio's cell for several choices."""
    with suppress(ValueError, KeyError, TypeError):
        return [str(name) for name in json.loads(label)["choices"]] if label.startswith("{") else None
    return None


def _lists(labels: Sequence[str], classes: Sequence[str] | None) -> list[list[str] | None]:
    """Each cell's class names. An empty cell is an image of no class."""
    distinct = set(labels)
    # Spaces part the names only if nothing else does and words recur, or `sea lion` would be two.
    lists = distinct - set(classes or ())
    words = Counter(word for label in distinct for word in set(label.split()))
    spaced = not any(re.search("[,;|]", label) for label in lists) and max(words.values(), default=0) > 1

    def names(label: str) -> list[str] | None:
        if label in (classes or ()):
            return [label]
        if label and is_missing(label, classes):
            return None
        parts = (part.strip("[]{}'\" ") for part in re.split(r"\s+" if spaced else "[,;|]", label))
        return _choices(label) or [part for part in parts if not is_missing(part, classes)]

    by_label = {label: names(label) for label in distinct}
    return [by_label[label] for label in labels]
