"""Make a calibration that ships in the package. Tuning starts from ResNet-18's, so make that first.

python -m benchmarks.ready timm/resnet18.a1_in1k --data $DATA
"""

import argparse
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import unshift
from benchmarks.common import as_tensor, describe_machine
from unshift.data.folder import open_folder
from unshift.devices import resolve_device
from unshift.npc.bands import INPUT
from unshift.npc.corrected import for_model
from unshift.npc.ready import ready_calibration, ready_path
from unshift.npc.tuning.tune import WARM_START


class Recipe(NamedTuple):
    calibration_images: int
    quantiles: int  # few enough to keep the file under 2 MB
    steps: int


RECIPES = {
    "timm/resnet18.a1_in1k": Recipe(250, 48, 600),
    "timm/resnet50.a1_in1k": Recipe(100, 20, 150),
    "timm/efficientnet_b0.ra_in1k": Recipe(125, 24, 200),
    "timm/mobilenetv3_large_100.ra_in1k": Recipe(125, 32, 200),
    "google/vit-base-patch16-224": Recipe(32, 16, 36),
}
SAME_WEIGHTS = {"microsoft/resnet-50": "timm/resnet50.a1_in1k"}


def tuned(model, recipe, photos):
    images = as_tensor(open_folder(photos), model)
    calibration = unshift.calibrate(
        model,
        images[:: len(images) // recipe.calibration_images],
        quantiles=recipe.quantiles,
    )
    started = time.perf_counter()
    start = None if model.name == WARM_START else "auto"
    found = unshift.tune(model, calibration, images, steps=recipe.steps, start=start)
    print(f"Tuned {found.tuning.steps} steps in {time.perf_counter() - started:.0f} s.")
    return found


def renamed(model, twin):
    calibration = for_model(model, ready_calibration(twin))
    own = {"model": model.name, "preprocessing": model.preprocessing}
    return replace(calibration, origin=calibration.origin.model_copy(update=own))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=[*RECIPES, *SAME_WEIGHTS])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--device", type=resolve_device, default="auto")
    arguments = parser.parse_args()
    print(describe_machine(arguments.device))
    name, model = arguments.model, unshift.load(arguments.model, device=arguments.device)
    if name in SAME_WEIGHTS:
        calibration = renamed(model, SAME_WEIGHTS[name])
    else:
        calibration = tuned(model, RECIPES[name], arguments.data / "photos/calibration")
    calibration.save(ready_path(name))
    print(calibration.tuning.summary(), Counter(map(calibration.kind, calibration.sites)))
    print(f"The input matches: {calibration.kind(INPUT)}")


if __name__ == "__main__":
    main()
