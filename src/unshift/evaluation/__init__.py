"""Comparing the plain model, NP-C and the baselines on the same images."""

from unshift.evaluation.api import evaluate

__all__ = ["evaluate"]
