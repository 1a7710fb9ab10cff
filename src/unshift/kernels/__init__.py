"""The sort-free correction: its definition, a CPU and a GPU kernel, and the choice between them."""

from unshift.kernels.cpu import correct_if_dense
from unshift.kernels.dispatch import correct, is_direct
from unshift.kernels.reference import Correction, Relu, gain_and_bias, integrate

__all__ = ["Correction", "Relu", "correct", "correct_if_dense", "gain_and_bias", "integrate", "is_direct"]
