"""Keep a trained image classifier accurate when its input shifts, without labels or retraining.

The names in `__all__` are the public interface. Submodules are internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from unshift.adaptation import adda
    from unshift.baselines import BNAdapt, Tent
    from unshift.corruptions import corrupt
    from unshift.errors import UnshiftError
    from unshift.evaluation import evaluate
    from unshift.export import export_onnx
    from unshift.npc import NPC, Calibration, PaperNPC, calibrate, tune

__version__ = "0.1.0"
__all__ = [
    "NPC",
    "BNAdapt",
    "Calibration",
    "PaperNPC",
    "Tent",
    "UnshiftError",
    "adda",
    "calibrate",
    "corrupt",
    "evaluate",
    "export_onnx",
    "tune",
]

# Imported on first use, so that `unshift --help` does not wait for torch.
_HOMES = {
    "NPC": "npc",
    "BNAdapt": "baselines",
    "Calibration": "npc",
    "PaperNPC": "npc",
    "Tent": "baselines",
    "UnshiftError": "errors",
    "adda": "adaptation",
    "calibrate": "npc",
    "corrupt": "corruptions",
    "evaluate": "evaluation",
    "export_onnx": "export",
    "tune": "npc",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unshift' has no attribute {name!r}")
    return getattr(import_module(f"unshift.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
