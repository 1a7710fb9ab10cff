"""The demo, step by step. It uses the public functions, as a user would."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unshift.adaptation import adapt
from unshift.data.imageset import ImageSet
from unshift.data.sources import open_images
from unshift.demo.digits import write_folders
from unshift.demo.picture import PICTURE, save_picture
from unshift.drift import check
from unshift.files import PathLike, check_writable
from unshift.loading import load
from unshift.models.model import Model
from unshift.npc import calibrate
from unshift.npc.tuning import tune
from unshift.prediction import predict
from unshift.training import train

_EPOCHS, _TUNING_STEPS = 8, 400


@dataclass(frozen=True)
class Demo:
    accuracy: dict[str, dict[str, float]]  # by kind of image, then by model
    verdicts: dict[str, str]  # of `check`, by kind of image


def run_demo(
    folder: Path,
    picture: PathLike,
    *,
    device: str = "auto",
    tell: Callable[[str], None] = print,
    progress: bool = False,
) -> Demo:
    """Leave the images, models and reports in `folder`. `tell` gets the story as it goes."""
    check_writable(picture, PICTURE)
    write_folders(folder)
    training = folder / "train"
    tested = {"printed": "printed", "scanned": "scanned", "handwritten": "handwritten-test"}
    sets = {kind: open_images(folder / name) for kind, name in tested.items()}

    tell("1. Train a small model on printed digits.")
    model = train(training, "lenet", epochs=_EPOCHS, device=device, progress=progress).model
    model.save(folder / "model.safetensors")
    accuracy = {kind: {"plain": _accuracy(model, images)} for kind, images in sets.items()}
    home, scans, handwriting = (f"{row['plain']:.0%}" for row in accuracy.values())
    tell(f"   It gets {home} of new printed digits right, {scans} of bad scans and {handwriting} of handwriting.")

    tell("2. check: has the input changed? It uses no labels.")
    verdicts = {}
    for kind in sets:
        result = check(model, folder / kind, reference=training, teacher=None)
        result.save(folder / f"check-{kind}.html")
        verdicts[kind] = result.to_dict()["verdict"]
        tell(f"   {kind}/: {verdicts[kind]}")

    tell("3. calibrate: learn from the training images to correct each new image alone (NP-C).")
    calibration = tune(model, calibrate(model, training), training, steps=_TUNING_STEPS, progress=progress)
    calibration.save(folder / "calibration.safetensors")

    tell("4. adapt: train a copy of the model on the handwriting, without its labels.")
    adapted = adapt(model, folder / "handwritten", source=training, teacher=None, device=device, progress=progress)
    adapted.save(folder / "adapted.safetensors")
    adapted.save_report(folder / "adapted.html")

    cures = {"NP-C": load(model, calibration=calibration), "adapted": adapted.model}
    for kind, images in sets.items():
        accuracy[kind] |= {name: _accuracy(cure, images) for name, cure in cures.items()}
    save_picture(sets, accuracy, picture)
    return Demo(accuracy, verdicts)


def _accuracy(model: Model, images: ImageSet) -> float:
    return float(np.mean(np.array([row["class_index"] for row in predict(model, images)]) == images.labels))
