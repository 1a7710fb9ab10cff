"""The test-time methods that NP-C is measured against."""

from unshift.baselines.bn_adapt import BNAdapt
from unshift.baselines.tent import Tent

__all__ = ["BNAdapt", "Tent"]
