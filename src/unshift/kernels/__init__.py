"""The sort-free correction: its definition, a CPU and a GPU kernel, and the choice between them."""

from unshift.kernels.dispatch import correct
from unshift.kernels.reference import Correction, Relu, integrate

__all__ = ["Correction", "Relu", "correct", "integrate"]
