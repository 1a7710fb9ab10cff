"""Make a calibration that ships in the package. The others start from ResNet-18's, so make that first.

python -m benchmarks.ready timm/resnet18.a1_in1k --data $DATA
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import unshift
from benchmarks.common import as_tensor
from unshift.data.folder import open_folder
from unshift.devices import resolve_device
from unshift.npc.corrected import for_model
from unshift.npc.ready import ready_calibration, ready_path


class Recipe(NamedTuple):
    calibration_images: int
    quantiles: int  # few enough to keep the file under 2 MB
    steps: int
    start: str | None


RECIPES = {
    "timm/resnet18.a1_in1k": Recipe(250, 48, 900, None),
    "timm/resnet50.a1_in1k": Recipe(125, 20, 300, "timm/resnet18.a1_in1k"),
    "google/vit-base-patch16-224": Recipe(64, 16, 60, "timm/resnet18.a1_in1k"),
}
SAME_WEIGHTS = {"microsoft/resnet-50": "timm/resnet50.a1_in1k"}


def tuned(model, recipe, photos):
    images = as_tensor(open_folder(photos), model)
    calibration = unshift.calibrate(
        model,
        images[:: len(images) // recipe.calibration_images],
        quantiles=recipe.quantiles,
    )
    start = recipe.start and ready_calibration(recipe.start)
    return unshift.tune(model, calibration, images, steps=recipe.steps, start=start, progress=True)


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
    name, model = arguments.model, unshift.load(arguments.model, device=arguments.device)
    if name in SAME_WEIGHTS:
        calibration = renamed(model, SAME_WEIGHTS[name])
    else:
        calibration = tuned(model, RECIPES[name], arguments.data / "photos/calibration")
    calibration.save(ready_path(name))
    print(calibration.tuning.summary(), f"It corrects {len(calibration.mixes)} sites.")


if __name__ == "__main__":
    main()
