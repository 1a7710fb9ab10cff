import pytest
import torch.distributed as dist

from unshift import UnshiftError, distributed


@pytest.mark.parametrize("processes", [1, 2, 3, 8])
@pytest.mark.parametrize(("count", "unit"), [(0, 1), (1, 1), (7, 1), (101, 16), (64, 16), (5, 16)])
def test_shards_hold_every_image_once_and_keep_batches_whole(count, unit, processes, monkeypatch):
    monkeypatch.setattr(distributed, "world_size", lambda: processes)
    shards = []
    for rank in range(processes):
        monkeypatch.setattr(distributed, "rank", lambda rank=rank: rank)
        shards.append(distributed.shard(count, unit))
    assert [index for shard in shards for index in shard] == list(range(count))
    assert all(shard.start % unit == 0 for shard in shards if shard)
    assert max(map(len, shards)) < count / processes + unit


def test_processes_that_see_different_files_stop(monkeypatch):
    def gather_with_another(digests, own):
        digests[:] = [own, "another"]

    monkeypatch.setattr(distributed, "active", lambda: True)
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    monkeypatch.setattr(dist, "all_gather_object", gather_with_another)
    with pytest.raises(UnshiftError, match="same images"):
        distributed.require_same("images", ["a.png"])
