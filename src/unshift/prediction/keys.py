"""The hidden file beside a table of predictions that says which model, and which picture, each row is for.

A row is found by digests of its cells, not by its place, so people may sort the table or delete rows.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from unshift.errors import UnshiftError
from unshift.files import PathLike, atomic_output, hidden_beside
from unshift.prediction.rows import Row

_NAME, _VERSION = "unshift-prediction-keys", 1


class RowKey(NamedTuple):
    picture: str | None  # None for an older row whose picture was not there to be compared
    answer: str  # outlasts a spreadsheet's rounding of zeros, and a corrected label
    cells: str  # changes with any cell

    @classmethod
    def of(cls, cells: Row, picture: str | None) -> "RowKey":
        answer = [cells["file"], cells["class_index"], str(cells["confidence"]).rstrip("0").removesuffix(".")]
        return cls(picture, _digest(answer), _digest(cells))


class StoredKeys:
    """What the last run left beside `table`. A file that is absent or damaged knows no row."""

    def __init__(self, table: Path) -> None:
        self.settings: dict[str, Any] | None = None
        self._by_answer = defaultdict[str, list[RowKey]](list)
        path = hidden_beside(table, ".keys")
        try:
            with path.open("rb") as file:
                header = json.loads(file.readline())
                is_later = header["format_version"] > _VERSION
                keys = [] if is_later else [RowKey(*json.loads(line)) for line in file]
                settings = dict(header["settings"])
        except (OSError, ValueError, TypeError, KeyError):
            return
        if is_later:
            raise UnshiftError(f"{table} was written by a later release; upgrade unshift.")
        self.settings = settings
        for key in reversed(keys):
            self._by_answer[key.answer].append(key)

    def take(self, cells: Row) -> RowKey | None:
        """The key that was written with this row. Each is given out once."""
        own = RowKey.of(cells, None)
        found = self._by_answer.get(own.answer, [])
        exact = (at for at in reversed(range(len(found))) if found[at].cells == own.cells)
        return found.pop(next(exact, -1)) if found else None


@contextmanager
def keys_output(table: PathLike, settings: Mapping[str, Any]) -> Iterator[TextIO]:
    """A stream for `write_key`, which takes the earlier file's place only if the block finishes."""
    with atomic_output(hidden_beside(table, ".keys")) as partial, partial.open("w", encoding="ascii") as stream:
        stream.write(json.dumps({"format": _NAME, "format_version": _VERSION, "settings": settings}) + "\n")
        yield stream


def write_key(key: RowKey, stream: TextIO) -> None:
    stream.write(json.dumps(key) + "\n")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
