import pytest
import torch

from unshift import UnshiftError
from unshift.devices import resolve_device


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)


def test_auto_gives_a_device_that_works():
    assert torch.ones(1, device=resolve_device()).is_cuda == torch.cuda.is_available()


def test_each_torchrun_process_takes_its_own_gpu(two_gpus, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert [str(resolve_device(name)) for name in ("auto", "cuda", "cuda:0", "cpu")] == [
        "cuda:1",
        "cuda:1",
        "cuda:0",
        "cpu",
    ]


@pytest.mark.parametrize(("name", "cause"), [("gpu", "Unknown device"), ("mps", "no mps device"), ("cuda:2", "cuda:1")])
def test_a_device_that_is_not_there(name, cause, two_gpus):
    with pytest.raises(UnshiftError, match=cause):
        resolve_device(name)
