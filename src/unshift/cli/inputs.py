"""Opening the model and the label table that a command line names."""

import os
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from typer import BadParameter

from unshift.errors import UnshiftError

if TYPE_CHECKING:
    from unshift.data.sources import LabelTable
    from unshift.models.model import Model


def protect_inputs(output: Path, *inputs: Path | str | None) -> None:
    """Refuse an output that would replace a file that the command reads and that is of the output's own kind."""
    if output.exists() and any(given and os.path.isfile(given) and output.samefile(given) for given in inputs):
        raise UnshiftError(f"The output {output} would replace a file that this command reads; choose another name.")


def open_model(
    model: str,
    *,
    weights: Path | None = None,
    classes: str | None = None,
    task: str | None = None,
    size: str | None = None,
    resize: str | None = None,
    mean: str | None = None,
    std: str | None = None,
    pixel_max: float | None = None,
    calibration: Path | str | None = None,
    device: str = "cpu",
) -> "Model":
    """`load`, from the text of the shared flags."""
    means, stds, sides = _numbers("--mean", mean), _numbers("--std", std), _sides(size)
    scaled = _sides(resize, "--resize")

    from unshift.loading import load

    with redirect_stdout(sys.stderr):  # torchvision's downloads and users' factories print
        return load(
            model,
            weights=weights,
            classes=classes,
            task=task,
            size=sides,
            resize=scaled,
            mean=means,
            std=stds,
            pixel_max=pixel_max,
            calibration=None if calibration is None or str(calibration) == "none" else str(calibration),
            device=device,
        )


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


def _sides(text: str | None, flag: str = "--size") -> int | tuple[int, int] | None:
    if text is None:
        return None
    if not (sides := re.fullmatch(r"(\d{1,9})(?:[x,](\d{1,9}))?", text.lower())):
        raise BadParameter(f"{text!r} is not a size such as 224 or 160x256.", param_hint=flag)
    return (int(sides[1]), int(sides[2])) if sides[2] else int(sides[1])
