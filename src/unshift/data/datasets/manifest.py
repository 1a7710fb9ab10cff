"""The file in which `unshift corrupt` records what it made."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import SoftFileLock, Timeout
from pydantic import BaseModel, ConfigDict, ValidationError

from unshift import __version__
from unshift.corruptions import SUITES
from unshift.data.datasets.parts import Part, part_name
from unshift.data.datasets.reading import reading, unpacked
from unshift.errors import UnshiftError
from unshift.files import atomic_output

FILE_NAME = "unshift-corruptions.json"
FORMAT_VERSION = 2
MAX_BYTES = 256 * 2**20
_LOCK_SECONDS = 60


class Recipe(BaseModel):
    """Everything that decides a generated folder's bytes. Runs with one recipe can share a folder."""

    model_config = ConfigDict(frozen=True)

    suite: str
    seed: int
    size: int | None
    jpeg: bool
    file_names_sha256: str
    labels: dict[str, str] | None  # each output file's class, if a label file gave them
    content_sha256: str | None = None  # of the images' files; version 1 lacks it
    pixel_max: float | None = None


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    unshift_version: str = __version__
    recipe: Recipe
    finished: list[Part] = []  # other parts in the folder are from an interrupted run

    def write(self, root: Path) -> None:
        with atomic_output(root / FILE_NAME) as partial:
            # pydantic's own JSON refuses file names that are not valid Unicode.
            partial.write_text(json.dumps(self.model_dump()), encoding="ascii")

    @classmethod
    def read(cls, root: Path) -> Self | None:
        if not (path := root / FILE_NAME).is_file():
            return None
        with reading(path, "a record of generated corruptions"):
            record = json.loads(unpacked(path, MAX_BYTES))
            if not isinstance(record, dict) or "format_version" not in record:
                raise ValueError("it has no format version")
            if record["format_version"] not in range(1, FORMAT_VERSION + 1):
                raise ValueError(f"it has format version {record['format_version']}; upgrade unshift")
            try:
                manifest = cls.model_validate(record)
            except ValidationError as error:
                field = ".".join(map(str, error.errors()[0]["loc"]))
                raise ValueError(f"its field {field} is missing or damaged") from error
            if manifest.recipe.suite not in SUITES:
                raise ValueError(f"there is no suite {manifest.recipe.suite!r}")
            if unknown := set(manifest.finished) - set(SUITES[manifest.recipe.suite].parts):
                raise ValueError(f"its suite has no corruption {part_name(unknown.pop())!r}")
        return manifest


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Keep other runs from the manifest between reading it and writing it. The lock's file goes with the lock."""
    path = root / f".{FILE_NAME}.lock"
    try:
        with SoftFileLock(path, timeout=_LOCK_SECONDS):
            yield
    except Timeout as error:
        raise UnshiftError(f"Another run holds {path}; if none is running, delete that file.") from error
