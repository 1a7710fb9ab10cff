"""Embeddings on disk, so that a teacher sees each picture once."""

import hashlib
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import platformdirs
import torch
from torch import Tensor


def cache_file() -> Path:
    return Path(os.environ.get("UNSHIFT_CACHE") or platformdirs.user_cache_dir("unshift"), "embeddings.sqlite")


def cached(embed: Callable[[Tensor], Tensor], inputs: Tensor, fingerprint: str) -> Tensor:
    """`embed(inputs)`, computed only for the rows that the encoder with this fingerprint has not seen.

    The file holds hashes and embeddings, and no names. One that cannot be read or written only costs time.
    """
    keys = [hashlib.sha256(f"{fingerprint}{row.shape}".encode() + row.tobytes()).digest() for row in inputs.numpy()]
    known: dict[bytes, bytes] = {}
    with suppress(OSError, sqlite3.Error), closing(_connect()) as database:
        known = dict(database.execute(f"SELECT * FROM embeddings WHERE key IN ({','.join('?' * len(keys))})", keys))
    if new := [row for row, key in enumerate(keys) if key not in known]:
        found = {keys[row]: vector.tobytes() for row, vector in zip(new, embed(inputs[new]).numpy(), strict=True)}
        with suppress(OSError, sqlite3.Error), closing(_connect()) as database, database:
            database.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?)", found.items())
        known |= found
    return torch.from_numpy(np.stack([np.frombuffer(known[key], np.float32) for key in keys]))


def _connect() -> sqlite3.Connection:
    path = cache_file()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)  # embeddings say much about private images
    database = sqlite3.connect(path)
    database.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB)")
    return database
