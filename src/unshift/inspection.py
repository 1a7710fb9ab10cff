"""What a calibration or weights file holds."""

import os
from pathlib import Path
from typing import Any

from unshift.files import PathLike
from unshift.models.weights import read_weights
from unshift.npc.calibration import FORMAT, Calibration
from unshift.npc.ready import ready_calibration


def describe(file: PathLike) -> dict[str, Any]:
    """A summary of a file, which JSON can hold.

    Args:
        file: A calibration, weights, a checkpoint, or the name of a model that has a ready calibration.

    Returns:
        Its `kind`, "calibration" or "weights", and what it records: the model, preprocessing, class names and so on.

    Example:
        >>> unshift.describe("adapted.safetensors")["labels"]
    """
    if not os.path.exists(file) and (ready := ready_calibration(os.fspath(file))):
        return {"kind": "calibration"} | ready.describe()
    if os.path.isfile(file) and FORMAT.output.recognises(Path(file)):
        return {"kind": "calibration"} | Calibration.load(file).describe()
    return {"kind": "weights"} | read_weights(file).describe()
