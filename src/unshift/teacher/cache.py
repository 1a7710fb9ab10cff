"""Embeddings on disk, so that a teacher sees each picture once."""

import hashlib
import os
import sqlite3
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import platformdirs
import torch
from torch import Tensor

MAX_BYTES = 2**30
WAIT_SECONDS = 2.0

_CHECKSUM_BYTES = 8
_LOCKED = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)
_OUT_OF_REACH = (
    *(sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM, sqlite3.SQLITE_READONLY),
    *(sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR),
)
_waited_for: set[Path] = set()  # files whose lock has outlasted a wait, and that were not written since


def cache_file() -> Path:
    return Path(os.environ.get("UNSHIFT_CACHE") or platformdirs.user_cache_dir("unshift"), "embeddings.sqlite")


def cached(embed: Callable[[Tensor], Tensor], inputs: Tensor, fingerprint: str) -> Tensor:
    """`embed(inputs)`, computed only for the rows that the encoder with this fingerprint has not seen.

    The file holds hashes and embeddings, and no names. One that is damaged, locked or out of reach only costs time.
    """
    path = cache_file()
    keys = [hashlib.sha256(f"{fingerprint}{row.shape}".encode() + row.tobytes()).digest() for row in inputs.numpy()]
    known = _read(path, keys)
    if new := [row for row, key in enumerate(keys) if key not in known]:
        found = {keys[row]: vector.tobytes() for row, vector in zip(new, embed(inputs[new]).numpy(), strict=True)}
        _write(path, found)
        known |= found
    return torch.from_numpy(np.stack([np.frombuffer(known[key], np.float32) for key in keys]))


def _read(path: Path, keys: list[bytes]) -> dict[bytes, bytes]:
    rows: dict[bytes, bytes] = {}
    with _only_costing_time(path), closing(_connect(path)) as database:
        rows = dict(database.execute(f"SELECT * FROM embeddings WHERE key IN ({','.join('?' * len(keys))})", keys))
    vectors = {key: rows[key][:-_CHECKSUM_BYTES] for key in keys if isinstance(rows.get(key), bytes)}
    whole = {key: vector for key, vector in vectors.items() if _sealed(key, vector) == rows[key]}
    if len(whole) < len(rows):
        _warn_of_damage(path)
    return whole


def _write(path: Path, vectors: dict[bytes, bytes]) -> None:
    rows = [(key, _sealed(key, vector)) for key, vector in vectors.items()]
    with _only_costing_time(path), closing(_connect(path)) as database:
        with database:
            database.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?)", rows)
        _waited_for.discard(path)
        if (size := path.stat().st_size) > MAX_BYTES:
            (count,) = database.execute("SELECT count(*) FROM embeddings").fetchone()
            oldest = "SELECT rowid FROM embeddings ORDER BY rowid LIMIT ?"
            with database:  # down to half of the limit, so that this is seldom needed
                database.execute(
                    f"DELETE FROM embeddings WHERE rowid IN ({oldest})", [count - count * MAX_BYTES // size // 2]
                )
            database.execute("VACUUM")


def _sealed(key: bytes, vector: bytes) -> bytes:
    """With a checksum, which SQLite does not keep."""
    return vector + hashlib.sha256(key + vector).digest()[:_CHECKSUM_BYTES]


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)  # embeddings say much about private images
    database = sqlite3.connect(path, timeout=0 if path in _waited_for else WAIT_SECONDS)
    try:
        database.execute("PRAGMA synchronous = OFF")  # checksums find what a power cut damages
        database.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB)")
    except BaseException:
        database.close()
        raise
    return database


@contextmanager
def _only_costing_time(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError:
        pass
    except (sqlite3.Error, UnicodeDecodeError) as error:  # its message may quote the damaged text
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in _LOCKED:
            _waited_for.add(path)
        elif code not in _OUT_OF_REACH:
            _warn_of_damage(path)
            with suppress(OSError):
                path.unlink()


def _warn_of_damage(path: Path) -> None:
    warnings.warn(f"The cache {path} was damaged, so the embeddings that it lost are computed again.", stacklevel=1)
