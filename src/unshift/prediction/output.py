"""Writing a table of predictions and the keys of its rows, both whole or not at all."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from unshift.errors import UnshiftError
from unshift.files import atomic_output
from unshift.prediction.keys import RowKey, keys_output, write_key
from unshift.prediction.rows import Row
from unshift.prediction.tables import PREDICTIONS, Format


class TableOutput:
    """Make it before the earlier table is read: one that changes after that is not replaced."""

    def __init__(self, path: Path, form: Format, names: Sequence[str], settings: Mapping[str, Any]) -> None:
        self._path, self._form, self._names, self.settings = path, form, names, settings
        self._seen = _version(path)

    @property
    def has_rows(self) -> bool:
        return self._seen is not None

    def write(self, rows: Iterable[tuple[Row, RowKey]]) -> None:
        with atomic_output(self._path, PREDICTIONS) as partial, keys_output(self._path, self.settings) as keys:

            def noting_keys() -> Iterator[Row]:
                for cells, key in rows:
                    write_key(key, keys)
                    yield cells

            with partial.open("w", encoding="utf-8", newline="") as stream:
                self._form.write(self._names, noting_keys(), stream)
            if _version(self._path) != self._seen:
                raise UnshiftError(f"{self._path} changed during this run, so it was left as it is; run again.")


def _version(path: Path) -> tuple[int, ...] | None:
    status = path.stat() if path.exists() else None
    return (status.st_ino, status.st_size, status.st_mtime_ns) if status and status.st_size else None
