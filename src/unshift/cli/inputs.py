"""Opening the model and the label table that a command line names."""

import os
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import BadParameter, Context

from unshift.errors import UnshiftError

if TYPE_CHECKING:
    from unshift.data.sources import LabelTable
    from unshift.models.model import Model

_MODEL_FLAGS = ("model", "weights", "classes", "task", "size", "resize", "mean", "std", "pixel_max")


def protect_inputs(output: Path, *inputs: Path | str | None) -> None:
    """Refuse an output that would replace a file that the command reads and that is of the output's own kind."""
    if output.exists() and any(given and os.path.isfile(given) and output.samefile(given) for given in inputs):
        raise UnshiftError(f"The output {output} would replace a file that this command reads; choose another name.")


def model_flags(context: Context) -> dict[str, Any]:
    """The values of the flags that describe the model, which every command that takes one declares."""
    return {name: context.params[name] for name in _MODEL_FLAGS}


def open_model(context: Context, *, calibration: Path | str | None = None, device: str = "cpu") -> "Model":
    """`load`, from the text of those flags."""
    flags = model_flags(context)
    flags |= {name: _numbers(f"--{name}", flags[name]) for name in ("mean", "std")}
    flags |= {name: _sides(flags[name], f"--{name}") for name in ("size", "resize")}

    from unshift.loading import load

    with redirect_stdout(sys.stderr):  # torchvision's downloads and users' factories print
        calibration = None if calibration is None or str(calibration) == "none" else str(calibration)
        return load(flags.pop("model"), **flags, calibration=calibration, device=device)


def label_table(path: Path | None, file_column: str | None, label_column: str | None) -> "LabelTable | None":
    """The `labels` of a verb, from --labels, --file-column and --label-column."""
    if path is None:
        if file_column or label_column:
            raise UnshiftError("--file-column and --label-column name columns of a label table, and none was given.")
        return None

    from unshift.data.sources import LabelTable

    return LabelTable(path, file_column, label_column)


def _numbers(flag: str, text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        return [float(number) for number in re.split(r"[,\s]+", text.strip("[]() "))]
    except ValueError:
        raise BadParameter(f"{text!r} is not a number, or three with commas between.", param_hint=flag) from None


def _sides(text: str | None, flag: str) -> int | tuple[int, int] | None:
    if text is None:
        return None
    if not (sides := re.fullmatch(r"(\d{1,9})(?:[x,](\d{1,9}))?", text.lower())):
        raise BadParameter(f"{text!r} is not a size such as 224 or 160x256.", param_hint=flag)
    return (int(sides[1]), int(sides[2])) if sides[2] else int(sides[1])
