"""Rows as CSV or JSON Lines."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from unshift.data.cells import file_cell, text_cell
from unshift.errors import UnshiftError, first_line, unknown_name
from unshift.files import OutputKind, PathLike
from unshift.prediction.rows import Row

PREDICTIONS = OutputKind(
    "a table of predictions",
    rb'\A(\xef\xbb\xbf)?(file,class_index,label,confidence,shift_score|\{"file": ".*", "class_index": .*"shift_score")',
)

_OWN_COLUMN = re.compile(r"file|shift_score|unsure|(class_index|label|confidence)(_\d+)?")


class Csv:
    """A spreadsheet takes no name in it for a formula, and every `file` is still a valid path."""

    def cells(self, row: Row) -> Row:
        """The row as `read` gives it back."""
        return {text_cell(name): _cell(name, value) for name, value in row.items()}

    def write(self, names: Sequence[str], rows: Iterable[Row], stream: TextIO) -> None:
        writer = csv.writer(stream, lineterminator="\n")
        for place, cells in enumerate(rows):
            if place == 0:  # not sooner, so that a run which fails at once prints nothing
                writer.writerow(map(text_cell, names))
            writer.writerow(cells.values())

    def read(self, stream: TextIO) -> Iterator[Row]:
        header = next(csv.reader(stream), [])
        # A second column of one name must not hide in the first.
        names = [name if header.index(name) == at else f"{name} (again)" for at, name in enumerate(header)]
        return csv.DictReader(stream, names)


class JsonLines:
    def cells(self, row: Row) -> Row:
        return row

    def write(self, names: Sequence[str], rows: Iterable[Row], stream: TextIO) -> None:
        stream.writelines(json.dumps(row) + "\n" for row in rows)

    def read(self, stream: TextIO) -> Iterator[Row]:
        return (dict(json.loads(line)) for line in stream if line.strip())


Format = Csv | JsonLines
FORMATS: dict[str, Format] = {"csv": Csv(), "jsonl": JsonLines()}


def format_of(output: PathLike, name: str | None) -> Format:
    """The format of that name, or else the one that the output's suffix says."""
    if name is None:
        name = "jsonl" if Path(output).suffix.lower() in (".jsonl", ".ndjson") else "csv"
    if name not in FORMATS:
        raise unknown_name("format", name, FORMATS)
    return FORMATS[name]


def stored_rows(path: Path, names: Sequence[str]) -> Iterator[Row]:
    """The rows of an earlier output in either format, which may have no columns but `names` and a prediction's."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            form, columns = FORMATS["jsonl" if stream.read(1) == "{" else "csv"], None
            stream.seek(0)
            for row in form.read(stream):
                if list(row) != columns:
                    _require_own(path, columns := list(row), names)
                yield row
    except (csv.Error, json.JSONDecodeError, UnicodeDecodeError, TypeError) as error:
        raise no_longer_ours(path, f"it is damaged, or another program saved it ({first_line(error)})") from error


def read_rows(path: Path, form: Format, names: Sequence[str]) -> Iterator[Row]:
    """The rows of an earlier output, which must have this format and these columns."""
    expected = list(form.cells(dict.fromkeys(names)))
    for row in stored_rows(path, names):
        if isinstance(form, Csv) != isinstance(row.get("confidence"), str | None):
            raise UnshiftError(f"Cannot add to {path}: it is in another format; repeat the options that wrote it.")
        if list(row) != expected:
            raise UnshiftError(f"{path} has other columns than this run; repeat the options that wrote it.")
        if isinstance(form, Csv) and None in row.values():
            raise no_longer_ours(path, f"its row for {row['file']} is cut short")
        yield row


def no_longer_ours(path: Path, why: str) -> UnshiftError:
    return UnshiftError(
        f"{path} is no longer as unshift wrote it: {why}; choose another output, or move or delete that file first."
    )


def _require_own(path: Path, columns: Sequence[str | None], names: Sequence[str]) -> None:
    of_classes = [name for name in columns if name and name.startswith("p_")]
    own = {*names, *(of_classes if len(of_classes) > 1 else ())}
    if added := [name for name in columns if name not in own and not _OWN_COLUMN.fullmatch(name or "")]:
        raise no_longer_ours(path, f"the column {added[0]!r} was added" if added[0] else "a column was added")
    if lacking := [name for name in ("file", "class_index", "label", "confidence") if name not in columns]:
        raise no_longer_ours(path, f"a row has no {lacking[0]}")


def _cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float):
        return f"{value:.4f}"
    text = ";".join(map(str, value)) if isinstance(value, list) else str(value)
    return file_cell(text) if name == "file" else text_cell(text)
