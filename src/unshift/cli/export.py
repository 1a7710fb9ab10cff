"""`unshift export`"""

from typer import Context

from unshift.cli import inputs, options
from unshift.cli.console import note
from unshift.files import check_writable


def export(
    context: Context,
    model: options.Model,
    output: options.Output,
    calibration: options.CalibrationFile = None,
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

    With a calibration it is corrected, and also gives each image's shift score. The file has standard operators only,
    takes any batch size, and holds the preprocessing, class names and task in its metadata.
    It is checked in ONNX Runtime before it takes its name.

    Example:
      unshift export --model timm/resnet50.a1_in1k -o resnet50.onnx
    """
    from unshift.export import ONNX_FILE, export_onnx

    check_writable(output, ONNX_FILE)
    loaded = inputs.open_model(context, calibration=calibration or "auto")
    note("Exporting; a large model takes a few minutes.")
    export_onnx(loaded, output, strength=strength)
    note(f"Exported {loaded.title} to {output}, and checked it in ONNX Runtime.")
    if loaded.plain is loaded:
        note("It is the plain model, without a correction: `unshift calibrate` makes a file for --calibration.")
