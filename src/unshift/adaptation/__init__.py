"""Adapting a model to a folder of new images: the candidates, ADDA among them, and the choice without labels."""

from unshift.adaptation.api import adapt
from unshift.adaptation.result import AdaptResult
from unshift.adaptation.run import Adaptation, adda
from unshift.adaptation.source import NewLeNet

__all__ = ["AdaptResult", "Adaptation", "NewLeNet", "adapt", "adda"]
