"""The history file: a line of JSON for each run of a check."""

import datetime
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel

from unshift.drift.charts import Entry, next_entry
from unshift.drift.part import Part
from unshift.drift.reference import Reference, printable
from unshift.errors import UnshiftError
from unshift.files import PathLike, atomic_output, check_writable, hidden_beside, is_stdout
from unshift.models.identity import model_identity
from unshift.models.model import Model

VERSION = 1


class Run(BaseModel):
    format: Literal["unshift-history"]
    format_version: int
    date: datetime.date
    model: str
    identity: str  # of the model
    reference: str  # a digest. Runs against another reference are kept, and are no evidence.
    folder: Entry
    subfolders: dict[str, Entry]


class History:
    """It refuses a file that it could not add to when it is made, ahead of the work."""

    def __init__(self, path: PathLike, model: Model, date: datetime.date | None = None) -> None:
        if is_stdout(path):
            raise UnshiftError("A history is read as well as written, so it needs a file's name.")
        check_writable(path)
        self.path, self.title, self.identity = Path(path), printable(model.title), model_identity(model)
        self.date = date.date() if isinstance(date, datetime.datetime) else date
        self._read()

    def add(self, whole: Part, parts: Sequence[Part], reference: Reference) -> tuple[Part, list[Part], list[Run]]:
        """The verdicts in the light of the earlier runs, and all runs against this reference."""
        with FileLock(hidden_beside(self.path, ".lock")):  # a second job waits; a killed one's lock is freed
            lines, runs = self._read()
            runs, date = [run for run in runs if run.reference == reference.digest], self.date or datetime.date.today()
            earlier, folders = defaultdict(list), 1 + sum(part.signal is not None for part in parts)
            for name, entry in (item for run in runs for item in run.subfolders.items()):
                earlier[name].append(entry)

            def following(part: Part, entries: list[Entry]) -> Entry:
                return next_entry(entries, part.signal, part.count, part.content, date, folders)

            run = Run(
                format="unshift-history",
                format_version=VERSION,
                date=date,
                model=self.title,
                identity=self.identity,
                reference=reference.digest,
                folder=following(whole, [run.folder for run in runs]),
                subfolders={part.name: following(part, earlier[part.name]) for part in parts},
            )
            with atomic_output(self.path) as partial:
                partial.write_bytes(b"\n".join([*lines, run.model_dump_json().encode(), b""]))
        pairs = zip([whole, *parts], [run.folder, *run.subfolders.values()], strict=True)
        whole, *parts = (replace(part, drifted=entry.drifted, since=entry.since) for part, entry in pairs)
        return whole, list(parts), [*runs, run]

    def _read(self) -> tuple[list[bytes], list[Run]]:
        lines = self.path.read_bytes().splitlines() if self.path.exists() else []
        runs = [self._parsed(line, number) for number, line in enumerate(lines, 1) if line.strip()]
        if other := next((run for run in runs if run.identity != self.identity), None):
            raise UnshiftError(
                f"The history {self.path} is of another model, {other.model}, or of other options for it; "
                "give this one a history of its own."
            )
        if runs and self.date and self.date < runs[-1].date:
            raise UnshiftError(f"The history {self.path} reaches {runs[-1].date}, so {self.date} cannot be added.")
        return lines, runs

    def _parsed(self, line: bytes, number: int) -> Run:
        try:
            record = json.loads(line)
            if record["format"] != "unshift-history" or (version := record["format_version"]) <= VERSION:
                return Run.model_validate(record)
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise UnshiftError(
                f"{self.path} is damaged at line {number:,}, or is not a history from unshift; "
                "delete that line, or choose another name."
            ) from error
        raise UnshiftError(
            f"{self.path} has history format version {version}, and this release reads up to version {VERSION}; "
            "upgrade unshift."
        )
