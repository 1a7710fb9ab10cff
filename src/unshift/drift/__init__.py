"""Whether a folder has drifted from a reference, what that costs in accuracy, and what to do about it."""

from unshift.drift.api import check, save_reference
from unshift.drift.result import CheckResult

__all__ = ["CheckResult", "check", "save_reference"]
