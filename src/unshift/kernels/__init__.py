"""The sort-free correction: its definition, a CPU and a GPU kernel, and the choice between them."""

from typing import Any

from unshift.kernels.dispatch import correct, is_direct, uncompiled
from unshift.kernels.reference import Correction, Relu, gain_and_bias, integrate

__all__ = ["Correction", "Relu", "correct", "correct_if_dense", "gain_and_bias", "integrate", "is_direct", "uncompiled"]


def __getattr__(name: str) -> Any:
    """numba is slow to import, so its kernel waits for its first use."""
    if name != "correct_if_dense":
        raise AttributeError(name)
    from unshift.kernels.cpu import correct_if_dense

    globals()[name] = correct_if_dense
    return correct_if_dense
