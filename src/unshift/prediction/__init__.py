"""Predictions for a folder: as rows in memory, or streamed to a file."""

from unshift.prediction.api import predict, write_predictions

__all__ = ["predict", "write_predictions"]
