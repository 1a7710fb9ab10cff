"""`unshift predict`"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from unshift.cli import inputs, options
from unshift.cli.console import Skipped, counted, note, print_json
from unshift.errors import UnshiftError
from unshift.files import atomic_output, check_writable

if TYPE_CHECKING:
    from unshift.data.imageset import ImageSet
    from unshift.models.model import Model
    from unshift.prediction import Prediction, Tally


def predict(
    images: Annotated[str, Argument(metavar="IMAGES", help="A folder, which is read recursively, or one image.")],
    model: options.Model,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="PATH", help="Where to write the CSV. Default: stdout.")
    ] = None,
    calibration: options.CalibrationFile = None,
    strength: options.Strength = None,
    weights: options.Weights = None,
    mean: options.Mean = None,
    std: options.Std = None,
    size: options.Size = None,
    device: options.Device = "auto",
    batch_size: options.BatchSize = 16,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Classify images with the corrected model.

    Writes a CSV with the columns file, class_index, label, confidence and shift_score. Unreadable files are named,
    skipped and counted.

    Example:
      unshift predict photos/ --model timm/resnet50.a1_in1k -o predictions.csv
    """
    if output is not None:
        check_writable(output)
        inputs.protect_inputs(output, images, model, weights, calibration)

    from unshift import distributed
    from unshift.npc import NPC
    from unshift.prediction import Tally, write_csv

    folder = inputs.open_images(images)
    found = inputs.find_calibration(calibration, model, weights)
    classifier = inputs.open_classifier(model, weights, mean, std, size, device=device, calibration=found)
    tally = Tally(threshold=None)
    if found is not None:
        corrected = NPC(classifier.module, found, strength=strength)
        classifier, tally = classifier.replace(module=corrected), Tally(corrected.shift_threshold)
    elif strength is None and _is_our_weights_file(weights or Path(model)):
        note("No calibration was given, so the model runs as it is, without correction or shift scores.")
    elif strength != 0:
        raise inputs.no_calibration(model, weights)

    skipped, listed = Skipped(), {}
    with distributed.job():
        # A bar would be drawn over rows that go to the same terminal.
        show_bar = distributed.is_main() and (output is not None or not sys.stdout.isatty())
        predictions = tally.count(_predict_shards(classifier, folder, batch_size, workers, skipped, show_bar))
        if not distributed.is_main():
            list(predictions)
            return
        if output is not None:
            with atomic_output(output) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
                write_csv(predictions, stream)
        elif as_json:
            listed = {"predictions": [prediction._asdict() for prediction in predictions]}
        else:
            write_csv(predictions, sys.stdout)

    skipped.report()
    note(_closing_line(tally, output))
    if as_json:
        shifted = None if tally.threshold is None else tally.shifted
        summary = {"images": tally.images, "shifted": shifted, "shift_threshold": tally.threshold}
        print_json(summary | {"skipped": list(skipped.reasons), "output": output} | listed)


def _predict_shards(
    classifier: "Model", folder: "ImageSet", batch_size: int, workers: int | None, skipped: Skipped, show_bar: bool
) -> Iterator["Prediction"]:
    """Predict this process's shard. The main process yields every shard, and ends only once all are complete."""
    from unshift import distributed
    from unshift.prediction import predict_files
    from unshift.progress import progress_bar

    shard = distributed.own_shard(folder, batch_size)
    with progress_bar("Predicting", len(folder), show=show_bar) as advance:
        for prediction in distributed.chain(
            predict_files(classifier, shard, batch_size, workers=workers, on_skip=skipped)
        ):
            yield prediction
            advance(1)
    skipped.merge()
    if len(skipped) == len(folder):
        raise UnshiftError(f"None of the images in {folder.name} could be read.")


def _is_our_weights_file(path: Path) -> bool:
    from unshift.models.weights import read_weights

    return path.is_file() and read_weights(path).record is not None


def _closing_line(tally: "Tally", output: Path | None) -> str:
    done = f"Predicted {counted(tally.images, 'image')}{f' into {output}' if output else ''}"
    if tally.threshold is None:
        return f"{done}."
    return (
        f"{done}; {tally.shifted:,} ({tally.shifted / tally.images:.0%}) look unlike the calibration images, "
        "where 5% is usual."
    )
