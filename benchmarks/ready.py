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
    quantiles: int  # few enough to keep the file at about 2 MB
    steps: int


RECIPES = {
    "timm/resnet18.a1_in1k": Recipe(250, 48, 600),
    "timm/resnet50.a1_in1k": Recipe(100, 20, 500),
    "timm/efficientnet_b0.ra_in1k": Recipe(125, 24, 600),
    "timm/mobilenetv3_large_100.ra_in1k": Recipe(125, 32, 600),
    "google/vit-base-patch16-224": Recipe(32, 16, 200),
}
SAME_WEIGHTS = {"microsoft/resnet-50": "timm/resnet50.a1_in1k"}


def tuned(model, recipe, photos, earlier, steps):
    images = as_tensor(open_folder(photos), model)
    if earlier:
        calibration = for_model(model, ready_calibration(model.name))
        start = replace(for_model(model, unshift.Calibration.load(earlier)), origin=calibration.origin)
    else:
        few = images[:: len(images) // recipe.calibration_images]
        calibration = unshift.calibrate(model, few, quantiles=recipe.quantiles)
        start = None if model.name == WARM_START else "auto"
    started = time.process_time()
    found = unshift.tune(model, calibration, images, steps=steps or recipe.steps, start=start)
    print(f"Tuned to step {found.tuning.steps} in {time.process_time() - started:.0f} s of processor time.")
    return found


def renamed(model, twin):
    calibration = for_model(model, ready_calibration(twin))
    own = {"model": model.name, "preprocessing": model.preprocessing}
    return replace(calibration, origin=calibration.origin.model_copy(update=own))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=[*RECIPES, *SAME_WEIGHTS])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--continue", dest="earlier", type=Path, help="a tuned file of this model, to tune further")
    parser.add_argument("--steps", type=int, help="in place of the recipe's")
    parser.add_argument("--device", type=resolve_device, default="auto")
    arguments = parser.parse_args()
    print(describe_machine(arguments.device))
    name, model = arguments.model, unshift.load(arguments.model, device=arguments.device)
    if name in SAME_WEIGHTS:
        calibration = renamed(model, SAME_WEIGHTS[name])
    else:
        photos = arguments.data / "photos/calibration"
        calibration = tuned(model, RECIPES[name], photos, arguments.earlier, arguments.steps)
    calibration.save(ready_path(name))
    print(calibration.tuning.summary(), Counter(map(calibration.kind, calibration.sites)))
    print(f"The input matches: {calibration.kind(INPUT)}. Its restraint: {calibration.gate.restraint}")


if __name__ == "__main__":
    main()
