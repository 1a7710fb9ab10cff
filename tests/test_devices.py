from types import SimpleNamespace

import pytest
import torch
from torch import Tensor

from unshift import UnshiftError, kernels
from unshift.devices import batch_size_for, gains_from_bfloat16, has_bfloat16, resolve_device
from unshift.npc.paper import calculate_correction
from unshift.npc.targets import sum_sorted_channels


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


@pytest.mark.parametrize(
    ("card", "built", "age"),
    [
        ((7, 0), "sm_75 sm_80 sm_90 sm_120 compute_120", "old"),
        ((12, 0), "sm_75 sm_90a", "new"),
        ((8, 9), "sm_75 sm_86 sm_90", None),
        ((12, 0), "sm_90 compute_90", None),
        ((9, 4), "gfx90a gfx942", None),
    ],
)
def test_a_card_that_torch_has_no_kernels_for_is_not_taken(card, built, age, two_gpus, monkeypatch, recwarn):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: card)
    monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
    assert (resolve_device().type, len(recwarn)) == (("cpu", 1) if age else ("cuda", 0))
    if age:
        assert f"too {age}" in str(recwarn[0].message)
        with pytest.raises(UnshiftError, match=f"too {age}.*--device cpu"):
            resolve_device("cuda")


@pytest.mark.parametrize(("gibibytes", "size"), [(1, 16), (8, 64), (80, 256)])
def test_batches_suit_the_card(gibibytes, size, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gibibytes * 2**30))
    assert [batch_size_for(torch.device(kind), 16) for kind in ("cuda", "cpu")] == [size, 16]


@pytest.mark.parametrize("native", [True, False])
def test_a_card_that_only_emulates_bfloat16_does_without(native, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native or including_emulation)
    assert has_bfloat16(torch.device("cuda")) is native


@pytest.mark.parametrize(("offset", "gains"), [(0.0, True), (1000.0, False)])
def test_mixed_precision_is_used_only_if_it_keeps_the_output(offset, gains, monkeypatch):
    monkeypatch.setattr("unshift.devices.has_bfloat16", lambda _: True)
    assert gains_from_bfloat16(lambda each: (each + offset) @ torch.eye(8) - offset, torch.rand(4, 8)) is gains


class LikeMPS(Tensor):
    """A tensor on a device that is neither CPU nor CUDA, and has no float64."""

    is_cpu = False

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is Tensor.cpu:
            return args[0].as_subclass(Tensor)
        result = super().__torch_function__(func, types, args, kwargs)
        assert not (isinstance(result, Tensor) and result.dtype == torch.float64), func
        return result


@pytest.mark.parametrize(
    "compute",
    [
        lambda planes, targets: sum_sorted_channels(planes, 8),
        calculate_correction,
        lambda planes, targets: kernels.correct(
            planes, kernels.Correction(table := kernels.integrate(targets), torch.ones(1, 4, 4), table[:1], 0.1)
        ),
    ],
)
def test_no_float64_arises_on_a_device_that_lacks_it(compute):
    inputs = torch.randn(2, 4, 32), torch.randn(4, 16).sort().values
    assert torch.allclose(compute(*(each.as_subclass(LikeMPS) for each in inputs)), compute(*inputs), atol=1e-3)
