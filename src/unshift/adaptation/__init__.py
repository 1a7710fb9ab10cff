"""Adapting a model to a new site: the candidates, the student among them, and the choice."""

from unshift.adaptation.api import adapt
from unshift.adaptation.result import AdaptResult
from unshift.adaptation.source import NewLeNet

__all__ = ["AdaptResult", "NewLeNet", "adapt"]
