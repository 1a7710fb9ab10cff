"""Opening the models, calibrations and images that a command line names."""

import os
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from typer import BadParameter

from unshift.errors import UnshiftError, unknown_name

if TYPE_CHECKING:
    from typing import Literal

    from unshift.data.imageset import ImageSet
    from unshift.data.sources import LabelTable
    from unshift.models.model import Model
    from unshift.npc import Calibration


def protect_inputs(output: Path, *inputs: Path | str | None) -> None:
    """Refuse an output that would replace a file that the command reads, such as the model's weights."""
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


def open_classifier(
    model: str,
    weights: Path | None = None,
    mean: str | None = None,
    std: str | None = None,
    size: str | None = None,
    *,
    device: str = "cpu",
    calibration: "Calibration | None" = None,
) -> "Model":
    """The model on its device, with the preprocessing that the flags, the calibration or the model itself give."""
    means, stds, sides = _numbers("--mean", mean), _numbers("--std", std), _sides(size)

    from unshift.devices import resolve_device
    from unshift.models.loading import load_classifier

    target = resolve_device(device)
    recorded = calibration.preprocessing if calibration else None
    with redirect_stdout(sys.stderr):  # torchvision's downloads and users' factories print
        classifier = load_classifier(model, weights, mean=means, std=stds, size=sides, recorded=recorded)
    classifier.module.to(target)
    return classifier


def find_calibration(path: Path | None, model: str, weights: Path | None = None) -> "Calibration | None":
    """The calibration in the file, or else the one that ships for this model."""
    from unshift.npc import Calibration

    if path is not None:
        return Calibration.load(path)

    from unshift.npc.ready import ready_calibration

    return ready_calibration(model) if weights is None else None


def no_calibration(model: str, weights: Path | None) -> UnshiftError:
    return UnshiftError(
        f"No calibration ships for {weights or model}; make one from clean images with `unshift calibrate`, "
        "and pass it with --calibration."
    )


def open_images(
    source: str,
    *,
    split: "Literal['train', 'test']" = "test",
    labels: Path | None = None,
    download: bool = False,
    limit: int | None = None,
) -> "ImageSet":
    """A folder, or a data set as `NAME:DIR` or as `NAME`, which looks in data/NAME."""
    from unshift.data.datasets import DATASETS, open_dataset
    from unshift.data.folder import open_folder

    name, folder = name_and_folder(source)
    is_named = name in DATASETS or re.match(r"[\w-]{2,}:", source)  # one letter before the colon is a drive
    if Path(source).exists() or not is_named:
        return open_folder(source, labels=labels).spread(limit)
    if name not in DATASETS:
        raise unknown_name("data set", name, DATASETS)
    if labels is not None:
        raise UnshiftError(f"The data set {name} has its own labels; leave out the label file.")
    return open_dataset(name, folder, split=split, download=download, progress=True).spread(limit)


def name_and_folder(source: str) -> tuple[str, Path]:
    name, _, root = source.partition(":")
    return name, Path(root).expanduser() if root else Path("data", name)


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
