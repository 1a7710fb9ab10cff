"""The file from which a killed prediction continues: its settings, then a line for each image that is done."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unshift.errors import UnshiftError
from unshift.files import OutputKind, atomic_output, check_writable

_FORMAT = {"format": "unshift-prediction-journal", "format_version": 1}
_KIND = OutputKind("an unfinished prediction", rb'\A\{"format": "unshift-prediction-journal"')


class Journal:
    """Lines are only added, so a kill can cut no more than the last one. Memory holds each line's place."""

    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self.path, self._places = path, dict[str, int]()
        header = json.loads(json.dumps({**_FORMAT, **settings}))
        check_writable(path, _KIND)
        if not path.exists() or not path.stat().st_size:
            with atomic_output(path, _KIND) as partial:
                partial.touch(0o600)  # the output that it becomes may be private
                partial.write_text(json.dumps(header) + "\n")
        self._require_settings(header)
        self._file = path.open("rb+")
        end = len(self._file.readline())
        for line in self._file:
            if not line.endswith(b"\n") or (entry := _parsed(line)) is None:
                break
            self._places[entry["key"]], end = end, end + len(line)
        self._file.truncate(end)

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def __getitem__(self, key: str) -> list[Any]:
        self._file.seek(self._places[key])
        return json.loads(self._file.readline())["values"]

    def add(self, key: str, values: list[Any]) -> None:
        self._file.seek(0, 2)
        self._file.write(json.dumps({"key": key, "values": values}).encode() + b"\n")
        self._file.flush()

    def close(self, *, keep: bool) -> None:
        try:
            self._file.close()
        finally:
            if not keep:
                self.path.unlink(missing_ok=True)

    def _require_settings(self, wanted: Mapping[str, Any]) -> None:
        with self.path.open("rb") as file:
            found = _parsed(file.readline(), "format")
        if found is None:
            raise UnshiftError(f"{self.path} is damaged; delete it to start the run again.")
        if changed := [key for key in {**found, **wanted} if found.get(key) != wanted.get(key)]:
            raise UnshiftError(
                f"{self.path} holds an unfinished run that differs in {', '.join(changed)}: "
                "repeat that run's settings, or delete the file to start again."
            )


def _parsed(line: bytes, key: str = "values") -> dict[str, Any] | None:
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    return entry if isinstance(entry, dict) and key in entry else None
