"""What a `Compose` that was saved in a checkpoint says about the model's input."""

from collections.abc import Callable
from typing import Any

from unshift.models.pickles import StandIn
from unshift.models.processors import INTERPOLATIONS

_TO_TENSOR = (
    "ToPILImage",
    "ToTensor",
    "MaybeToTensor",
    "PILToTensor",
    "ToImage",
    "ToDtype",
    "ConvertImageDtype",
    "ToPureTensor",
)


def is_compose(value: Any) -> bool:
    return isinstance(value, StandIn) and value.name.endswith(".Compose")


def settings_of(compose: StandIn, plain: Callable[[Any], Any]) -> dict[str, Any]:
    """Its `mean` and `std`; and `size`, `resize` and `interpolation` if each step is one that `load` can repeat."""
    listed = compose.attributes.get("transforms")
    steps = [step if isinstance(step, StandIn) else StandIn() for step in listed] if isinstance(listed, list) else []
    by_kind = {step.name.rpartition(".")[2]: step.attributes for step in steps}
    found = {key: plain(by_kind["Normalize"].get(key)) for key in ("mean", "std") if "Normalize" in by_kind}

    kinds = [kind for step in steps if (kind := step.name.rpartition(".")[2]) not in (*_TO_TENSOR, "Normalize")]
    if not compose.name.startswith("torchvision.") or kinds not in (["Resize"], ["Resize", "CenterCrop"]):
        return found
    scaling = by_kind["Resize"]
    resize, mode = plain(scaling.get("size")), scaling.get("interpolation")
    resize = resize[0] if isinstance(resize, list) and len(resize) == 1 else resize
    mode = mode.arguments[-1] if isinstance(mode, StandIn) and mode.arguments else mode  # an enum's value or name
    size = plain(by_kind["CenterCrop"].get("size")) if "CenterCrop" in by_kind else resize
    if not isinstance(size, list) or scaling.get("max_size") or str(mode).lower() not in INTERPOLATIONS:
        return found
    found |= {"size": size, "resize": resize, "interpolation": str(mode).lower()}
    return {"mean": [0], "std": [1]} | found if "ToTensor" in by_kind else found
