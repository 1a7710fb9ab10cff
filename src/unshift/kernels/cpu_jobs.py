"""Compiling the CPU kernels, and sharing a call between torch's number of threads."""

import hashlib
import inspect
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import torch

from unshift.kernels import cpu_knots, cpu_moments, reference, simd

_MIN_VALUES_TO_SHARE = 8192
_SOURCES = hashlib.sha256("".join(map(inspect.getsource, (cpu_knots, cpu_moments, reference, simd))).encode())
_caller = threading.local()
_pool_in_use = threading.Lock()  # numba's own thread pool aborts when two threads enter it

if hasattr(os, "register_at_fork"):  # a child inherits the pool without its threads, so it never enters it
    os.register_at_fork(after_in_child=lambda: _pool_in_use.acquire(False))


def compiled(**options: bool) -> Callable[[Callable[..., None]], Any]:
    """Compile on first use, and keep the code on disk where that is possible."""

    def compile_function(function: Callable[..., None]) -> Any:
        # numba notices changes to the function's own file only, so the name covers the others.
        function.__qualname__ += "_" + _SOURCES.hexdigest()[:8]
        try:
            return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
        except RuntimeError:  # no folder can be written to
            return numba.njit(nogil=True, error_model="numpy", **options)(function)

    return compile_function


def run(serial: Callable[..., None], parallel: Callable[..., None], values: int, job: tuple[Any, ...]) -> None:
    """Call `parallel(threads, *job)` if so many values are worth it and the pool is free, or else `serial(*job)`."""
    threads = torch.get_num_threads() if values >= _MIN_VALUES_TO_SHARE else 1
    if threads == 1 or not _pool_in_use.acquire(False):
        serial(*job)
        return
    try:
        if getattr(_caller, "threads", None) != threads:  # numba has a count for each thread, and is slow to tell it
            numba.set_num_threads(min(threads, _pool_size()))
            _caller.threads = threads
        parallel(threads, *job)
    finally:
        _pool_in_use.release()


@cache
def _pool_size() -> int:
    """Start numba's pool. That resets the OpenMP thread count, which torch shares."""
    torch_threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(torch_threads)
    return numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
