"""`unshift predict`"""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

from unshift.cli import inputs, options
from unshift.cli.console import Skipped, note, print_json
from unshift.files import check_writable, is_stdout

_IMAGES = "A folder, which is read recursively; image files; or a text file that lists them, with - for stdin."
_FORMAT = "csv or jsonl. Default: jsonl if the output ends in .jsonl, and otherwise csv."
_UNSURE = "Add a column that marks the images whose confidence is under X, from 0 to 1."
_FEW = 16  # images, which take less time than loading a kernel


def predict(
    context: Context,
    images: Annotated[list[str], Argument(metavar="IMAGES...", help=_IMAGES)],
    model: options.Model,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="PATH", help="Where to write the rows. Default: stdout.")
    ] = None,
    form: Annotated[str | None, Option("--format", metavar="NAME", help=_FORMAT)] = None,
    append: Annotated[bool, Option("--append", help="Keep the output's rows, and add the new pictures'.")] = False,
    top_k: Annotated[int, Option("--top-k", metavar="N", min=1, help="Give the N most likely classes.")] = 1,
    probabilities: Annotated[bool, Option("--probabilities", help="Add every class's probability.")] = False,
    unsure_below: Annotated[float | None, Option("--unsure-below", metavar="X", min=0, max=1, help=_UNSURE)] = None,
    calibration: options.CalibrationFile = None,
    force: options.Force = False,
    strength: options.Strength = None,
    weights: options.Weights = None,
    classes: options.Classes = None,
    task: options.Task = None,
    mean: options.Mean = None,
    std: options.Std = None,
    size: options.Size = None,
    resize: options.Resize = None,
    pixel_max: options.PixelMax = None,
    device: options.Device = "auto",
    batch_size: options.BatchSize = 16,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Classify images, with as much correction as suits them.

    Writes rows with the columns file, class_index, label, confidence and shift_score. A sample of the images decides
    how much of a calibration's correction is used. Unreadable files are named, skipped and counted. With --output, a
    stopped run continues when the same command is given again.

    Example:
      unshift predict photos/ --model timm/resnet50.a1_in1k -o predictions.csv
    """
    to_file = output is not None and not is_stdout(output)
    if append and not to_file:
        raise BadParameter("it needs --output.", param_hint="--append")

    from unshift import distributed, kernels, prediction
    from unshift.data.sources import open_images
    from unshift.prediction.tables import PREDICTIONS

    check_writable(output or "-", PREDICTIONS)
    listed = [line for line in sys.stdin.read().splitlines() if line] if images == ["-"] else images
    opened = open_images(images[0] if len(images) == 1 and images != ["-"] else listed)
    loaded = inputs.open_model(context, calibration=calibration or "auto", device=device)
    skipped, rows = Skipped(), {}
    with distributed.job(), kernels.uncompiled() if len(opened) <= _FEW else nullcontext():
        chosen: dict[str, Any] = {
            "top_k": top_k,
            "probabilities": probabilities,
            "unsure_below": unsure_below,
            "strength": strength,
            "force": force,
            "batch_size": batch_size,
            "workers": workers,
            "distributed": distributed.active(),
            "on_skip": skipped,
            # A bar would be drawn over rows that go to the same terminal.
            "progress": distributed.is_main() and (to_file or not sys.stdout.isatty()),
        }
        if as_json and output is None:
            predictions = prediction.predict(loaded, opened, **chosen)
            summary, rows = predictions.summary, {"predictions": predictions}
        else:
            summary = prediction.write_predictions(loaded, opened, output or "-", format=form, append=append, **chosen)
        skipped.merge()
        if not distributed.is_main():
            return

    skipped.report()
    note(str(summary))
    if as_json:
        print_json(summary.to_dict() | rows)
