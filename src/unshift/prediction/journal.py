"""The file from which a killed prediction continues: its settings, then a line for each image that is done."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unshift.errors import UnshiftError
from unshift.files import OutputKind, atomic_output, check_writable

_VERSION = 2
_FORMAT = {"format": "unshift-prediction-journal", "format_version": _VERSION}
_MEANINGS = {"model": "weights, classes, preprocessing or calibration"}
_KIND = OutputKind("an unfinished prediction", rb'\A\{"format": "unshift-prediction-journal"')


class Journal:
    """Lines are only added, so a kill can cut no more than the last one. Memory holds each line's place."""

    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self.path, self._places = path, dict[str, int]()
        header = {**_FORMAT, **settings}
        check_writable(path, _KIND)
        if not self._continues(header):
            with atomic_output(path, _KIND) as partial:
                partial.touch(0o600)  # the output that it becomes may be private
                partial.write_text(json.dumps(header) + "\n")
        self._file = path.open("rb+")
        end = len(self._file.readline())
        for line in self._file:
            if not line.endswith(b"\n") or (entry := _parsed(line, "key", "values")) is None:
                break
            self._places[entry["key"]], end = end, end + len(line)
        self._file.truncate(end)
        self._is_empty = not self._places

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def __getitem__(self, key: str) -> list[Any]:
        self._file.seek(self._places[key])
        return json.loads(self._file.readline())["values"]

    def add(self, key: str, values: list[Any]) -> None:
        self._file.seek(0, 2)
        self._file.write(json.dumps({"key": key, "values": values}).encode() + b"\n")
        self._file.flush()
        self._is_empty = False

    def close(self, *, keep: bool) -> None:
        try:
            self._file.close()
        finally:
            if self._is_empty or not keep:
                self.path.unlink(missing_ok=True)

    def _continues(self, wanted: Mapping[str, Any]) -> bool:
        """Whether the file holds rows to take over. One of other settings is refused."""
        if not self.path.exists() or not self.path.stat().st_size:
            return False
        with self.path.open("rb") as file:
            found = _parsed(file.readline(), "format_version")
        if found is None:
            raise UnshiftError(f"{self.path} is damaged; delete it to start the run again.")
        if found["format_version"] == 1:  # its keys cover only a part of each file and of the model
            return False
        if found["format_version"] != _VERSION:
            raise UnshiftError(f"{self.path} was written by a later release; upgrade unshift.")
        if changed := differences(found, wanted):
            raise UnshiftError(
                f"{self.path} holds an unfinished run that differs in {changed}: "
                "repeat that run's settings, or delete the file to start again."
            )
        return True


def differences(found: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """The settings in which two runs differ, in words."""
    return ", and in ".join(_MEANINGS.get(key, key) for key in {**found, **wanted} if found.get(key) != wanted.get(key))


def _parsed(line: bytes, *keys: str) -> dict[str, Any] | None:
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    return entry if isinstance(entry, dict) and all(key in entry for key in keys) else None
