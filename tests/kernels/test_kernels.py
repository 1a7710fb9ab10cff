"""Every kernel against the definition. Without a GPU, Triton's interpreter runs the GPU kernel."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numba
import pytest
import torch

from unshift import kernels
from unshift.kernels import Correction, Relu, cpu, cpu_jobs, dispatch, integrate, reference

SHAPES = [(2, 20, 49), (1, 272, 196), (1, 8, 16), (2, 32, 4), (1, 3, 3137)]
TOLERANCE = {torch.float32: 1e-4, torch.float16: 5e-4, torch.bfloat16: 6e-3}


@pytest.fixture(params=["cpu", "gpu"])
def kernel(request):
    if request.param == "cpu":
        return cpu.correct
    pytest.importorskip("triton")
    from unshift.kernels import gpu

    device = "cuda" if torch.cuda.is_available() else "cpu"

    def on_device(planes, correction, relu, overwrite):
        moved = Correction(*(part.to(device) for part in correction[:3]), correction.layer_strength)
        # The interpreter is slow for each program, so it gets a few large ones, each with two steps.
        tile = gpu.Tile(256, 2 ** ((planes.shape[2] - 1).bit_length() - 1), 4, 1) if device == "cpu" else None
        return gpu.correct(planes.to(device), moved, relu, overwrite=overwrite, tile=tile).cpu()

    return on_device


def problem(shape, *, channels_last=False, layer_strength=0.0, per_image=True, moments=False):
    images, channels, _ = shape
    planes = torch.randn(shape) * (0.2 + 2 * torch.rand(images, channels, 1)) + torch.randn(images, channels, 1)
    mix = torch.tensor([0.7, 0.3, 0.0, 0.0]) + 0.2 * torch.randn(images if per_image else 1, channels, 4)
    table = 2 * torch.rand(channels, 1) if moments else integrate(torch.randn(channels, 40).sort().values.relu())
    correction = Correction(table, mix, integrate(torch.randn(1, 100).sort().values), layer_strength)
    return (planes.mT.contiguous().mT if channels_last else planes), correction


def error(result, expected):
    return ((result.float() - expected.float()).norm() / expected.float().norm()).item()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("relu", "layer_strength"), [(Relu.NONE, 0.3), (Relu.BEFORE, 0.0), (Relu.AFTER, 0.0)])
def test_matches_the_definition(kernel, shape, channels_last, relu, layer_strength):
    planes, correction = problem(shape, channels_last=channels_last, layer_strength=layer_strength)
    before = planes.clone()
    result = kernel(planes, correction, relu, overwrite=False)
    assert torch.equal(planes, before)
    assert error(result, reference.correct(planes, correction, relu)) < (1e-4 if layer_strength else 2e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("relu", [Relu.NONE, Relu.AFTER])
def test_moment_matching_matches_the_definition(kernel, shape, channels_last, relu):
    planes, correction = problem(shape, channels_last=channels_last, moments=True)
    planes[0, 0] = 3.0  # a flat channel
    expected = reference.correct(planes, correction, relu)
    assert error(kernel(planes, correction, relu, overwrite=True), expected) < 1e-4


def test_the_definition_of_moment_matching_sets_the_mean_and_the_deviation():
    table, mix = torch.full((4, 1), 2.0), torch.tensor([0.0, 1, 0, 5]).repeat(1, 4, 1)
    moved = reference.correct(3 * torch.randn(2, 4, 4000) - 1, Correction(table, mix, table[:1]))
    assert (moved.mean(2) - 5).abs().max() < 1e-3
    assert (moved.std(2) - 2).abs().max() < 0.05


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("moments", [False, True])
def test_rounding_does_not_pile_up_on_the_maps_of_a_large_image(channels_last, moments):
    planes, correction = problem((1, 16, 512 * 512), channels_last=channels_last, moments=moments)
    result = cpu.correct(planes, correction, Relu.BEFORE, overwrite=False)
    assert error(result, reference.correct(planes, correction, Relu.BEFORE)) < 2e-5


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("channels_last", [False, True])
def test_overwrites_in_every_precision(kernel, dtype, channels_last):
    planes, correction = problem((2, 32, 50), channels_last=channels_last, layer_strength=0.2, per_image=False)
    planes = planes.to(dtype)
    expected = reference.correct(planes, correction, Relu.BEFORE)
    result = kernel(planes, correction, Relu.BEFORE, overwrite=True)
    assert result.dtype == dtype
    assert error(result, expected) < TOLERANCE[dtype]


def test_takes_a_slice_of_a_larger_tensor(kernel):
    planes, correction = problem((2, 16, 60))
    sliced = planes[:, :, ::2]
    assert error(kernel(sliced, correction, Relu.NONE, overwrite=False), reference.correct(sliced, correction)) < 2e-5


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_bad_value_stays_in_its_image(kernel, channels_last, poison):
    planes, correction = problem((3, 16, 49), channels_last=channels_last, layer_strength=0.2)
    expected = kernel(planes, correction, Relu.BEFORE, overwrite=False)
    planes[1, 0, 0] = poison
    result = kernel(planes, correction, Relu.BEFORE, overwrite=False)
    assert torch.equal(result[[0, 2]], expected[[0, 2]])
    assert not result[1].isfinite().all()


@pytest.mark.parametrize("value", [0.0, -3.0, 1e4])
def test_flat_channels_stay_flat_and_finite(kernel, value):
    planes, correction = problem((1, 8, 49), layer_strength=0.2)
    result = kernel(planes.fill_(value), correction, Relu.BEFORE, overwrite=False)
    assert result.isfinite().all()
    assert torch.allclose(result, result[..., :1].expand_as(result), atol=1e-4)


def test_the_definition_moves_values_to_the_targets_of_their_ranks():
    targets = torch.randn(4, 4000).sort().values * 2
    planes = torch.rand(2, 4, 4000) * 5 + 7
    correction = Correction(integrate(targets), torch.tensor([0.0, 1, 0, 0]).repeat(1, 4, 1), integrate(targets[:1]))
    moved = reference.correct(planes, correction)
    by_sorting = (targets - targets.mean(1, keepdim=True)).expand(2, -1, -1).gather(2, planes.argsort().argsort())
    assert error(moved, by_sorting) < 0.15
    assert moved.mean(2).abs().max() < 1e-3


def test_the_definition_is_continuous_where_values_tie():
    planes, correction = problem((1, 8, 100))
    tied = planes.round().relu()
    nudged = tied + 1e-6 * torch.rand_like(tied)
    assert error(reference.correct(nudged, correction), reference.correct(tied, correction)) < 1e-4


def test_threads_agree_with_one_call():
    planes, correction = problem((4, 64, 784), layer_strength=0.1)
    expected = kernels.correct(planes, correction)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: kernels.correct(planes, correction), range(32)))
    assert all(torch.equal(result, expected) for result in results)


def test_mismatched_tables_never_reach_a_kernel():
    planes, _ = problem((1, 16, 49))
    with pytest.raises(RuntimeError):
        kernels.correct(planes, problem((1, 8, 49))[1])


def test_a_second_process_loads_compiled_code_and_keeps_torchs_thread_count():
    program = """
import torch
from tests.kernels.test_kernels import problem
from unshift.kernels import correct, cpu_loops
torch.set_num_threads(2)
correct(*problem((1, 64, 784)))
assert torch.get_num_threads() == 2
print(len(cpu_loops.run_parallel.stats.cache_hits))
"""
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    kernels.correct(*problem((1, 64, 784)))
    torch.set_num_threads(threads)
    environment = os.environ | {"NUMBA_NUM_THREADS": "3"}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment, check=True)
    assert done.stdout.strip() == "1"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_after_a_call_on_several_threads_gives_the_same_result():
    program = """
import os, torch
from tests.kernels.test_kernels import problem
from unshift.kernels import correct
torch.set_num_threads(2)
case = problem((1, 16, 784))
expected = correct(*case).numpy()
if not os.fork():
    os._exit(int((correct(*case).numpy() != expected).any()))
print(os.wait()[1])
"""
    environment = os.environ | {"NUMBA_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", program], text=True, env=environment, timeout=120) == "0\n"


def test_a_kernel_is_compiled_where_no_cache_can_be_written(monkeypatch):
    def fill(values):
        values[:] = 7

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", mock.Mock(side_effect=PermissionError))
    cpu_jobs.compiled()(fill)(values := torch.zeros(3).numpy())
    assert numba.core.caching._CacheLocator.ensure_cache_path.called
    assert values.tolist() == [7, 7, 7]


def test_where_triton_cannot_launch_one_line_says_so(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr("unshift.kernels.gpu.correct", mock.Mock(side_effect=RuntimeError("No C compiler.\nMore.")))
    dispatch.triton_runs_on.cache_clear()
    with pytest.warns(UserWarning, match=r"\(No C compiler.*plain torch") as caught:
        assert [dispatch.triton_runs_on(torch.device("cpu")) for _ in range(2)] == [False, False]
    dispatch.triton_runs_on.cache_clear()
    assert len(caught) == 1


def test_the_short_cut_gives_the_kernels_result_and_declines_what_it_cannot_address():
    planes, correction = problem((2, 20, 36), layer_strength=0.2)
    maps = planes.view(2, 20, 6, 6)
    result = kernels.correct_if_dense(maps, correction, Relu.BEFORE, overwrite=False)
    assert torch.equal(result.flatten(2), kernels.correct(planes, correction, Relu.BEFORE))
    tiny, wider, more = maps[..., :2, :2].clone(), maps.repeat(1, 2, 1, 1), maps.repeat(2, 1, 1, 1)
    for other in (maps.mT, maps.half(), maps.clone().requires_grad_(), maps.to("meta"), tiny, wider, more):
        assert kernels.correct_if_dense(other, correction, Relu.BEFORE, overwrite=True) is None


def test_a_cpu_without_wide_vectors_gives_the_same_result_and_an_upgrade_is_compiled_anew(tmp_path):
    program = """
import torch
from tests.kernels.test_kernels import *
torch.set_num_threads(1)
for channels_last in (False, True):
    case = problem((2, 24, 49), channels_last=channels_last, layer_strength=0.2)
    assert error(kernels.correct(*case), reference.correct(*case)) < 1e-4
print(cpu.LANES, reference.CHANNEL.crowding)
"""
    package = shutil.copytree(Path(kernels.__file__).parent, tmp_path / "unshift/kernels")
    (tmp_path / "unshift/__init__.py").touch()
    shutil.copy(Path(kernels.__file__).parents[1] / "errors.py", tmp_path / "unshift")
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "PYTHONPATH": str(tmp_path)}

    def run():
        return subprocess.check_output([sys.executable, "-c", program], text=True, env=environment).split()

    assert run() == ["8", "1.5"]
    definition = package / "reference.py"
    definition.write_text(definition.read_text().replace("Spacing(8, 1.5)", "Spacing(8, 1.25)"))
    assert run() == ["8", "1.25"]
