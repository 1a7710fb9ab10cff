"""The CPU kernel: threaded, vectorised numba, compiled on first use and cached on disk."""

import math
import threading
from functools import cache

import numba
import torch
from torch import Tensor

from unshift.kernels.cpu_loops import Job, run_parallel, run_serial
from unshift.kernels.reference import Correction, Relu
from unshift.kernels.simd import LANES

MIN_POSITIONS = LANES

_MIN_VALUES_TO_SHARE = 8192
_pool_in_use = threading.Lock()  # numba's own thread pool aborts when two threads enter it


def correct(planes: Tensor, correction: Correction, relu: Relu, *, overwrite: bool) -> Tensor:
    images, channels, positions = planes.shape
    source = planes if planes.dtype == torch.float32 else planes.float()
    channels_last = not source.is_contiguous() and channels % LANES == 0 and source.mT.is_contiguous()
    if not channels_last:
        source = source.contiguous()
    result = source if overwrite or source is not planes else torch.empty_like(source)
    table, mix, layer_table, layer_strength = correction
    job = Job(
        source.data_ptr(),
        result.data_ptr(),
        images,
        channels,
        positions,
        channels_last,
        0.0 if relu == Relu.BEFORE else -math.inf,
        0.0 if relu == Relu.AFTER else -math.inf,
        table.data_ptr(),
        table.shape[1] - 1,
        mix.data_ptr(),
        mix.stride(0) if mix.shape[0] > 1 else 0,
        layer_table.data_ptr(),
        layer_table.shape[1] - 1,
        float(layer_strength),
    )
    _run(job, torch.get_num_threads() if images * channels * positions >= _MIN_VALUES_TO_SHARE else 1)
    return result if planes.dtype == torch.float32 else result.to(planes.dtype)


def _run(job: Job, threads: int) -> None:
    if threads == 1 or not _pool_in_use.acquire(blocking=False):
        run_serial(*job)
        return
    try:
        threads = min(threads, _pool_size())
        if numba.get_num_threads() != threads:
            numba.set_num_threads(threads)
        run_parallel(threads, *job)
    finally:
        _pool_in_use.release()


@cache
def _pool_size() -> int:
    """Start numba's pool. That resets the OpenMP thread count, which torch shares."""
    torch_threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(torch_threads)
    return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
