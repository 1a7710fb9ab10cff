"""`unshift export`"""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from unshift.cli import inputs, options
from unshift.cli.console import note
from unshift.files import check_writable

_CALIBRATION = "A file from `unshift calibrate`, or ready for the one that ships for the model. Default: none."
_SHARE = "How much of the correction to apply, from 0 to 1: what `unshift predict` chose for the live images."


def export(
    context: Context,
    model: options.Model,
    output: options.Output,
    calibration: Annotated[Path | None, Option("--calibration", metavar="FILE", help=_CALIBRATION)] = None,
    share: Annotated[float | None, Option("--share", metavar="X", min=0, max=1, help=_SHARE)] = None,
    strength: options.Strength = None,
    weights: options.Weights = None,
    classes: options.Classes = None,
    task: options.Task = None,
    mean: options.Mean = None,
    std: options.Std = None,
    size: options.Size = None,
    resize: options.Resize = None,
    pixel_max: options.PixelMax = None,
) -> None:
    """Write the model as an ONNX file.

    It is the plain model unless you give a calibration: then it is corrected, and also gives each image's shift score.
    The file has standard operators only, takes any batch size, and holds the preprocessing, class names and task.
    It is checked in ONNX Runtime before it takes its name.

    Example:
      unshift export --model timm/resnet50.a1_in1k -o resnet50.onnx
    """
    from unshift.export import ONNX_FILE, export_onnx

    check_writable(output, ONNX_FILE)
    loaded = inputs.open_model(context, calibration=calibration or ("auto" if strength or share else None))
    note("Exporting; a large model takes a few minutes.")
    export_onnx(loaded, output, strength=strength, share=share)
    note(f"Exported {loaded.title} to {output}, and checked it in ONNX Runtime.")
    if loaded.plain is loaded:
        note("It is the plain model, without a correction: --calibration adds one.")
