"""ADDA (Tzeng et al. 2017), self-training after it, and the choice of a checkpoint without labels."""

from unshift.adaptation.run import Adaptation, adda

__all__ = ["Adaptation", "adda"]
