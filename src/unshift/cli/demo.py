"""`unshift demo`"""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean, median
from typing import TYPE_CHECKING, Any

from unshift.cli import inputs, options
from unshift.cli.console import note, print_json, print_table, say
from unshift.files import check_writable

if TYPE_CHECKING:
    from unshift.demo.comparison import Trial

MODEL = "timm/resnet18.a1_in1k"
_MODELS = ("plain", "corrected")


def demo(
    output: options.Output = Path("unshift-demo.png"), device: options.Device = "auto", as_json: options.Json = False
) -> None:
    """Compare a plain and a corrected ResNet-18 on shifted photos.

    Prints accuracy and time, and saves a picture of the answers. The first run downloads the model (47 MB).

    Example:
      unshift demo
    """
    check_writable(output)
    note(f"Loading {MODEL} and its ready calibration.")

    from unshift.demo.comparison import CORRUPTIONS, compare
    from unshift.demo.photos import PHOTOS
    from unshift.demo.picture import save_picture
    from unshift.npc import NPC

    classifier, calibration = inputs.open_calibrated(MODEL, device=device, calibration=None)
    models = dict(zip(_MODELS, (classifier.module, NPC(classifier.module, calibration)), strict=True))
    trials = compare(models, classifier.preprocessing, PHOTOS, progress=True)
    save_picture(trials, classifier.classes or [], output)

    accuracy = _accuracy(trials)
    milliseconds = {model: 1000 * median(trial.seconds[model] for trial in trials) for model in _MODELS}
    if as_json:
        print_json({"model": MODEL, "accuracy": accuracy, "ms_per_image": milliseconds, "picture": output})
        return
    say(f"{MODEL} on {len(PHOTOS)} photos, clean and under ImageNet-C's corruptions at severities 1, 3 and 5:\n")
    rows = [[name, row["images"], *(f"{row[model]:.0%}" for model in _MODELS)] for name, row in accuracy.items()]
    rows.append(["time an image", "", *(f"{milliseconds[model]:.1f} ms" for model in _MODELS)])
    print_table(["top-1 accuracy", "images", *_MODELS], rows)
    say(f"\nThe photos and the answers are in {output}.")
    if calibration.tuning and set(calibration.tuning.shifts) & set(CORRUPTIONS):
        say("The calibration was tuned on other photos, under shifts that include these kinds.")
    say("So few photos are an illustration, not a benchmark: `unshift evaluate` measures your model on your images.")


def _accuracy(trials: Sequence["Trial"]) -> dict[str, dict[str, Any]]:
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.corruption or "clean", []).append(trial)
    groups["all corrupted"] = [trial for trial in trials if trial.corruption]
    return {
        name: {"images": len(group)} | {model: mean(trial.right(model) for trial in group) for model in _MODELS}
        for name, group in groups.items()
    }
