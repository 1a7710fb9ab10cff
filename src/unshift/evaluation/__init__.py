"""Comparing the plain model, NP-C and the baselines on the same images."""

from unshift.evaluation.api import evaluate
from unshift.evaluation.folders import evaluate_folders

__all__ = ["evaluate", "evaluate_folders"]
