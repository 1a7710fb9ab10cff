"""ADDA as published, and the self-training that follows it on small images."""

from unshift.adaptation.adda.run import Adaptation, adda

__all__ = ["Adaptation", "adda"]
