"""The calibrations that ship with the package."""

from pathlib import Path

from unshift.npc.calibration import Calibration

FOLDER = Path(__file__).with_name("calibrations")


def ready_path(model_name: str) -> Path:
    return FOLDER / f"{model_name.removeprefix('hf-hub:').replace('/', '--')}.safetensors"


def ready_calibration(model_name: str) -> Calibration | None:
    path = ready_path(model_name)
    return Calibration.load(path) if path in FOLDER.glob("*.safetensors") else None
