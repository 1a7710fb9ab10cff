"""The model and the input that timm's training script makes from its arguments."""

from collections.abc import Mapping
from statistics import mean
from typing import Any

from torch import nn

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line
from unshift.models import processors

Arguments = Mapping[str, Any]


def model_name(arguments: Arguments) -> str:
    return str(arguments["model"]).removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")


def model_options(arguments: Arguments) -> dict[str, Any]:
    """Those of `create_model` that change an answer in eval mode. The weights show the number of classes."""
    options = {"global_pool": arguments.get("gp"), "bn_eps": arguments.get("bn_eps")}
    options["in_chans"] = None if _channels(arguments) == 3 else _channels(arguments)
    return {key: value for key, value in options.items() if value is not None} | (arguments.get("model_kwargs") or {})


def preprocessing(arguments: Arguments, module: nn.Module) -> Preprocessing | None:
    """As the script prepares the images that it validates on."""
    import timm  # slow to import

    name, channels = model_name(arguments), _channels(arguments)
    try:
        stock = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
        defaults = stock.to_dict() if stock else getattr(module, "pretrained_cfg", None)
        if not defaults:
            return None
        if side := model_options(arguments).get("img_size"):
            defaults = defaults | {"input_size": (channels, *([side] * 2 if isinstance(side, int) else side))}
        data = timm.data.resolve_data_config({**arguments, "in_chans": channels}, pretrained_cfg=defaults)
        data["input_size"] = (channels, *data["input_size"][1:])
        # Its loader averages the colours' statistics for a grey model.
        data |= {key: [mean(data[key])] * channels for key in ("mean", "std") if len(data[key]) != channels}
        return processors.from_timm(data)
    except (AssertionError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise UnshiftError(f"timm cannot use the arguments in this checkpoint ({first_line(error)}).") from error


def _channels(arguments: Arguments) -> int:
    return arguments.get("in_chans") or (arguments.get("input_size") or [3])[0]
