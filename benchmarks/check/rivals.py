"""What people use in place of `check`: DataEval's detectors, with their defaults, on the same model's features."""

from torch import Tensor


def dataeval_verdicts(reference: Tensor, images: Tensor) -> dict[str, bool]:
    from dataeval.shift import DriftKNeighbors, DriftMMD, DriftUnivariate

    return {
        detector.__name__: bool(detector().fit(reference.numpy()).predict(images.numpy()).drifted)
        for detector in (DriftMMD, DriftUnivariate, DriftKNeighbors)
    }
