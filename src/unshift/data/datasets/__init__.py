"""The papers' data sets, clean and corrupted: their file layouts, and their downloads."""

from unshift.data.datasets.clean import DATASETS, open_dataset
from unshift.data.datasets.corrupted import BENCHMARKS, find_corrupted, open_benchmark, open_corrupted
from unshift.data.datasets.parts import CorruptedSet

__all__ = [
    "BENCHMARKS",
    "DATASETS",
    "CorruptedSet",
    "find_corrupted",
    "open_benchmark",
    "open_corrupted",
    "open_dataset",
]
