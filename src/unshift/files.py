"""Output files that are either whole or absent, and that never replace a file of another kind."""

import errno
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from unshift.errors import UnshiftError

PathLike = str | os.PathLike[str]

_SIGNATURE_WITHIN = 16 * 2**20  # bytes from the start: the largest safetensors header


class OutputKind(NamedTuple):
    """A kind of file that unshift writes. An output replaces only a file of its own kind."""

    name: str  # with its article, as in "a calibration"
    signature: bytes  # a regular expression that is found near the start or the end of every such file

    def recognises(self, path: Path) -> bool:
        with path.open("rb") as file:
            content = file.read(_SIGNATURE_WITHIN)
            file.seek(max(len(content), path.stat().st_size - _SIGNATURE_WITHIN))
            return re.search(self.signature, content + file.read()) is not None


def is_stdout(path: PathLike | None) -> bool:
    return path is not None and os.fspath(path) == "-"


def beside(output: PathLike | None, suffix: str) -> Path | None:
    """The name of a file that goes with an output, such as its `.resume`. Standard output has none."""
    return None if output is None or is_stdout(output) else Path(f"{os.fspath(output)}{suffix}")


def hidden_beside(output: PathLike, suffix: str) -> Path:
    """The name of a hidden file that goes with an output, by whichever link the output is reached."""
    target = _target(output)
    return target.with_name(f".{target.name}{suffix}")


@contextmanager
def exclusive(output: PathLike) -> Iterator[None]:
    """Refuse to start while another run writes this output. The system frees the lock of a run that is killed."""
    from filelock import FileLock, Timeout  # slow to import for `--help`

    lock = FileLock(path := hidden_beside(output, ".lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise UnshiftError(f"Another run is writing {output}; start this one again when it has ended.") from error
    try:
        yield
    finally:
        with suppress(OSError):  # on Windows, the release removes it
            path.unlink()
        lock.release()


def check_writable(path: PathLike, kind: OutputKind | None = None) -> None:
    """Refuse an output that could not be written, or would replace a file of another kind. Call it before the work.

    Only files under names that unshift chose, and not the user, go without a `kind`.
    """
    if is_stdout(path):
        return
    path = Path(path)
    if path.exists() and not path.is_file():
        raise UnshiftError(f"Cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}.")
    if kind and path.exists() and path.stat().st_size and not kind.recognises(path):
        raise UnshiftError(
            f"The output {path} would replace a file that is not {kind.name} from unshift; "
            "choose another name, or delete that file first."
        )
    try:
        # Not `tempfile`, which on Windows tries for ever in a folder without write permission.
        probe = _partial(_target(path))
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise UnshiftError(f"Cannot write {path} in the folder {path.parent}: {error.strerror}.") from error


@contextmanager
def atomic_output(path: PathLike, kind: OutputKind | None = None) -> Iterator[Path]:
    """Yield a temporary path that takes the name `path` only if the block finishes. "-" is standard output."""
    if is_stdout(path):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "output")
            sys.stdout.flush()
            with Path(folder, "output").open("rb") as written:
                shutil.copyfileobj(written, sys.stdout.buffer)
        return
    check_writable(path, kind)
    target = _target(path)
    partial = _partial(target)
    try:
        if target.exists():  # a private file's new content is never readable by others, even while it is written
            partial.touch(target.stat().st_mode & 0o777 | 0o600)
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # a failed write does not say which file it was to
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def _target(path: PathLike) -> Path:
    """Where links lead, so that they stay links."""
    target = Path(os.path.realpath(path))
    if target.is_symlink():
        raise UnshiftError(f"Cannot write {path}: it is a link that leads back to itself.")
    return target


def _partial(target: Path) -> Path:
    return target.with_name(f".{uuid.uuid4().hex[:12]}.partial")
