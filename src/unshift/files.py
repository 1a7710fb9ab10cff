"""Output files that are either whole or absent."""

import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unshift.errors import UnshiftError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Refuse an output file that could not be written. Call it before the long work."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise UnshiftError(f"Cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}.")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise UnshiftError(f"Cannot write {path} in the folder {path.parent}: {error.strerror}.") from error


@contextmanager
def atomic_output(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that takes the name `path` only if the block finishes."""
    check_writable(path)
    target = Path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # a failed write does not say which file it was to
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)
