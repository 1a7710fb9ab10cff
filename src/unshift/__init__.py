"""Keep a trained image model accurate when its input shifts, with few labels or none.

The names in `__all__` are the public interface. Submodules are internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unshift.adaptation import adapt
    from unshift.adaptation.adda import adda
    from unshift.baselines import BNAdapt, Tent
    from unshift.corruptions import corrupt
    from unshift.data.datasets.generation import corrupt_folder
    from unshift.data.sources import LabelTable
    from unshift.drift import check, save_reference
    from unshift.errors import UnshiftError
    from unshift.evaluation import evaluate, evaluate_folders
    from unshift.export import export_onnx
    from unshift.inspection import describe
    from unshift.loading import load
    from unshift.models.model import Model
    from unshift.npc import NPC, Calibration, PaperNPC, calibrate
    from unshift.npc.tuning.tune import tune
    from unshift.prediction import predict, write_predictions
    from unshift.training import train

__version__ = "0.3.0"
__all__ = [
    "NPC",
    "BNAdapt",
    "Calibration",
    "LabelTable",
    "Model",
    "PaperNPC",
    "Tent",
    "UnshiftError",
    "adapt",
    "adda",
    "calibrate",
    "check",
    "corrupt",
    "corrupt_folder",
    "describe",
    "evaluate",
    "evaluate_folders",
    "export_onnx",
    "load",
    "predict",
    "save_reference",
    "train",
    "tune",
    "write_predictions",
]

# Imported on first use, so that `unshift --help` does not wait for torch.
_HOMES = {
    "NPC": "npc",
    "BNAdapt": "baselines",
    "Calibration": "npc",
    "LabelTable": "data.sources",
    "Model": "models.model",
    "PaperNPC": "npc",
    "Tent": "baselines",
    "UnshiftError": "errors",
    "adapt": "adaptation",
    "adda": "adaptation.adda",
    "calibrate": "npc",
    "check": "drift",
    "corrupt": "corruptions",
    "corrupt_folder": "data.datasets.generation",
    "describe": "inspection",
    "evaluate": "evaluation",
    "evaluate_folders": "evaluation",
    "export_onnx": "export",
    "load": "loading",
    "predict": "prediction",
    "save_reference": "drift",
    "train": "training",
    "tune": "npc.tuning",
    "write_predictions": "prediction",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unshift' has no attribute {name!r}")
    return getattr(import_module(f"unshift.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
