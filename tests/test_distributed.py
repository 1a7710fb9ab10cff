from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from unshift import UnshiftError, distributed
from unshift.teacher import ensemble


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


@pytest.fixture
def beside(monkeypatch):
    """Runs a function as the first of two processes, or as the second if it is given what the first has sent."""

    def run(function, others=None):
        sent = []

        def all_gather(item):
            sent.append(item)
            return [others[len(sent) - 1] if others else item, item]

        monkeypatch.setattr(distributed, "all_gather", all_gather)
        monkeypatch.setattr(distributed, "rank", lambda: 1 if others else 0)
        with distributed.sharing(True):
            return function(), sent

    monkeypatch.setattr(distributed, "active", lambda: True)
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    return run


def test_gpus_with_different_batch_sizes_share_the_work(beside):
    _, sent = beside(lambda: list(distributed.share(list, 100, 8)))
    assert beside(lambda: list(distributed.share(list, 100, 4)), sent)[0] == list(range(100))


def test_a_process_that_lacks_a_default_teacher_stops_the_job(beside, monkeypatch):
    def offline(name, device):
        raise UnshiftError("No network.")

    monkeypatch.setattr(ensemble, "Encoder", lambda name, device: SimpleNamespace(name=name))
    _, sent = beside(lambda: ensemble.load_teacher("auto", torch.device("cpu")))
    monkeypatch.setattr(ensemble, "Encoder", offline)
    with pytest.warns(UserWarning, match="without it"), pytest.raises(UnshiftError, match="same teacher"):
        beside(lambda: ensemble.load_teacher("auto", torch.device("cpu")), sent)
