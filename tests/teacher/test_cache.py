import sqlite3
import time
from contextlib import closing

import pytest
import torch

from unshift.teacher import cache

INPUTS = torch.arange(1.0, 65.0)[:, None]
WIDTH = 768


def embed(inputs=INPUTS):
    """How many rows were computed. The embeddings must be right, wherever they came from."""
    computed = []
    found = cache.cached(lambda rows: computed.extend(rows) or rows.repeat(1, WIDTH), inputs, "teacher")
    assert torch.equal(found, inputs.repeat(1, WIDTH))
    return len(computed)


@pytest.mark.filterwarnings("ignore:The cache")
def test_any_zeroed_sector_is_mended():
    embed(INPUTS[:8])
    content, lost = cache.cache_file().read_bytes(), []
    for start in range(0, len(content), 512):
        cache.cache_file().write_bytes(content[:start] + bytes(512) + content[start + 512 :])
        lost.append(embed(INPUTS[:8]))
        embed(INPUTS[:8])  # damage that only a write finds takes one more round
        assert embed(INPUTS[:8]) == 0
    assert {1, 8} <= set(lost)


def test_junk_is_replaced_by_a_cache_that_works():
    cache.cache_file().write_bytes(b"not a database" * 100)
    with pytest.warns(UserWarning, match="was damaged"):
        assert [embed(), embed()] == [64, 0]


@pytest.mark.parametrize("lock", ["EXCLUSIVE", "IMMEDIATE"])
def test_a_lock_is_waited_for_once_and_is_no_damage(lock, monkeypatch):
    monkeypatch.setattr(cache, "WAIT_SECONDS", 0.3)
    embed(INPUTS[:1])
    with closing(sqlite3.connect(cache.cache_file())) as other:
        other.execute(f"BEGIN {lock}")
        started = time.monotonic()
        assert sum(map(embed, INPUTS[1:].split(3))) == 63
        assert time.monotonic() - started < 10 * cache.WAIT_SECONDS
    assert [embed(), embed()] == [63, 0]


def test_the_oldest_embeddings_make_room(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2**17)
    for batch in INPUTS.split(4):
        embed(batch)
        assert cache.cache_file().stat().st_size <= cache.MAX_BYTES
    assert [embed(INPUTS[-4:]), embed(INPUTS[:4])] == [0, 4]


def test_a_folder_that_cannot_be_made_only_costs_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("UNSHIFT_CACHE", str(tmp_path / "file" / "cache"))
    assert [embed(), embed()] == [64, 64]
