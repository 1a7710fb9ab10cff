"""Rows as CSV or JSON Lines."""

import csv
import json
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
        return csv.DictReader(stream)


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


def read_rows(path: Path, form: Format, names: Sequence[str]) -> Iterator[Row]:
    """The rows of an earlier output, which must have these columns."""
    expected = list(form.cells(dict.fromkeys(names)))
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            for row in form.read(stream):
                if list(row) != expected or (isinstance(form, Csv) and None in row.values()):
                    raise UnshiftError(f"{path} has other columns than this run; repeat the options that wrote it.")
                yield row
    except (csv.Error, json.JSONDecodeError, UnicodeDecodeError, TypeError) as error:
        raise UnshiftError(
            f"Cannot add to {path}: it is damaged, or in another format ({first_line(error)})."
        ) from error


def _cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float):
        return f"{value:.4f}"
    text = ";".join(map(str, value)) if isinstance(value, list) else str(value)
    return file_cell(text) if name == "file" else text_cell(text)
