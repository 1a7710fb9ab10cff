"""Fit a calibration's strengths from clean, unlabelled images."""

from unshift.npc.tuning.preparation import check_tuning
from unshift.npc.tuning.tune import tune

__all__ = ["check_tuning", "tune"]
