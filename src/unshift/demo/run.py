"""The demo, from loading its model to its figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, median
from typing import Any

from unshift.demo import photos
from unshift.demo.comparison import CORRUPTIONS, Trial, compare
from unshift.demo.picture import PICTURE, save_picture
from unshift.files import PathLike, check_writable
from unshift.loading import load
from unshift.npc.calibrated import calibration_of

MODEL = "timm/resnet18.a1_in1k"


@dataclass(frozen=True)
class Demo:
    photos: int
    accuracy: dict[str, dict[str, Any]]  # by corruption: the number of `images`, and each model's share right
    ms_per_image: dict[str, float]  # by model
    tuned_on_these_kinds: bool


def run_demo(picture: PathLike, *, device: str = "auto", progress: bool = False) -> Demo:
    """Compare the two models, and save a sheet of the photos with their answers."""
    check_writable(picture, PICTURE)
    robust = load(MODEL, calibration="ready", device=device)
    models = {"plain": robust.plain, "corrected": robust}
    trials = compare(models, photos.PHOTOS, progress=progress)
    save_picture(trials, robust.classes or [], picture)

    milliseconds = {model: 1000 * median(trial.seconds[model] for trial in trials) for model in models}
    tuning = calibration.tuning if (calibration := calibration_of(robust)) else None
    overlaps = tuning is not None and not set(tuning.shifts).isdisjoint(CORRUPTIONS)
    return Demo(len(photos.PHOTOS), _accuracy(trials), milliseconds, overlaps)


def _accuracy(trials: Sequence[Trial]) -> dict[str, dict[str, Any]]:
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.corruption or "clean", []).append(trial)
    groups["all corrupted"] = [trial for trial in trials if trial.corruption]
    return {
        name: {"images": len(group)}
        | {model: mean(trial.right(model) for trial in group) for model in group[0].answers}
        for name, group in groups.items()
    }
