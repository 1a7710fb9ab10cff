"""The corruptions of ImageNet-C, CIFAR-10-C (Hendrycks and Dietterich, 2019) and MNIST-C (Mu and Gilmer, 2019)."""

from unshift.corruptions.apply import corrupt, image_rng
from unshift.corruptions.suites import SUITES, Suite, suite_for, suite_named

__all__ = ["SUITES", "Suite", "corrupt", "image_rng", "suite_for", "suite_named"]
