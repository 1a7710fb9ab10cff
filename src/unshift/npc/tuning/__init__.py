"""Fit a calibration's strengths from clean, unlabelled images."""

from unshift.npc.tuning.tune import check_tuning, tune

__all__ = ["check_tuning", "tune"]
