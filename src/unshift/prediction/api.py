"""`unshift.predict` and `unshift.write_predictions`"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TextIO

from unshift import distributed as job
from unshift.data.loading import OnSkip, require_readable
from unshift.data.sources import ImageSources, open_images
from unshift.errors import UnshiftError, warn_of_skip
from unshift.files import PathLike, atomic_output, beside, check_writable, is_stdout
from unshift.models.model import Model
from unshift.npc.calibrated import calibration_of
from unshift.prediction.appending import new_images
from unshift.prediction.journal import Journal
from unshift.prediction.predictor import Predictor, file_of
from unshift.prediction.rows import Columns, Row
from unshift.prediction.summary import Predictions, Summary
from unshift.prediction.tables import PREDICTIONS, format_of, read_rows
from unshift.progress import progress_bar
from unshift.training.state import digest


def predict(
    model: Model,
    images: ImageSources,
    *,
    top_k: int = 1,
    probabilities: bool = False,
    unsure_below: float | None = None,
    strength: float | None = None,
    force: bool = False,
    batch_size: int = 16,
    workers: int | None = None,
    distributed: bool = False,
    on_skip: OnSkip | None = None,
    progress: bool = False,
) -> Predictions:
    """Classify images. With a calibration, they get as much of NP-C's correction as a sample of them speaks for.

    NP-C is the method of "Non-Parametric Domain Adaptation Layer".

    Args:
        model: from `load`.
        images: a folder, an image, a text file that lists images, or a list of paths or PIL images.
        top_k: also give the next most likely classes, up to this many in all.
        probabilities: also give every class's probability.
        unsure_below: also mark each image as `unsure` or not, by this confidence.
        strength: one strength for every site, as in `NPC`, and no check. 0 is the plain model.
        force: apply the whole correction, without the check.
        batch_size, workers: the images in a pass, and the threads that decode them.
        distributed: share the images between the processes of a torch.distributed job. Rank 0 gets the rows.
        on_skip: called with the index and the error of each image that is left out as unreadable. Without it, one in a
            folder gives a warning, and one in a list an error, as the rows would no longer line up with the list.

    Returns:
        A list with a dict for each image: `file`, `class_index`, `label`, `confidence`, `shift_score` and the columns
        asked for. Its `.summary` says how much correction was used, and why.

    Example:
        >>> model = unshift.load("timm/resnet18.a1_in1k", weights="last.ckpt", classes=["cat", "dog"])
        >>> for row in unshift.predict(model, "photos/"):
        ...     print(row["file"], row["label"], row["confidence"])
    """
    columns = _columns(model, top_k, probabilities, unsure_below)
    opened = open_images(images).unlabelled()
    predictor = Predictor(
        model,
        opened,
        columns,
        strength=strength,
        force=force,
        batch_size=batch_size,
        workers=workers,
        shared=distributed,
    )
    summary = Summary(predictor.choice, predictor.shift_threshold, predictor.size_mismatch)
    on_skip = on_skip or (_refuse if opened.listed else warn_of_skip)
    rows = Predictions(_rows(predictor, range(len(opened)), None, summary, distributed, on_skip, progress))
    rows.summary = summary
    return rows


def write_predictions(
    model: Model,
    images: ImageSources,
    output: PathLike,
    *,
    format: str | None = None,
    append: bool = False,
    top_k: int = 1,
    probabilities: bool = False,
    unsure_below: float | None = None,
    strength: float | None = None,
    force: bool = False,
    batch_size: int = 16,
    workers: int | None = None,
    distributed: bool = False,
    on_skip: OnSkip | None = None,
    progress: bool = False,
) -> Summary:
    """As `predict`, but stream the rows to a file, which takes its name once it is whole.

    The run keeps its place in `OUTPUT.resume`. After a kill, the same call continues from there.

    Args:
        output: a path, or "-" for standard output. It replaces only a table of predictions.
        format: "csv" or "jsonl". Default: JSON Lines if the output ends in .jsonl or .ndjson, and otherwise CSV.
        append: keep the output's rows, and add rows for the files that it lacks.
        on_skip: called for each image that is left out as unreadable, in place of a warning.

    Returns:
        The summary: counts, and how much correction was used and why. It prints as a sentence, and has `.to_dict()`.

    Example:
        >>> print(unshift.write_predictions(model, "photos/", "predictions.csv", top_k=3, append=True))
    """
    form, is_main = format_of(output, format), job.is_main() or not distributed
    check_writable(output, PREDICTIONS)
    if append and is_stdout(output):
        raise UnshiftError("Only a file can be added to; give the output's name.")
    columns = _columns(model, top_k, probabilities, unsure_below)
    opened = open_images(images).unlabelled()
    predictor = Predictor(
        model,
        opened,
        columns,
        strength=strength,
        force=force,
        batch_size=batch_size,
        workers=workers,
        shared=distributed,
    )
    summary = Summary(predictor.choice, predictor.shift_threshold, predictor.size_mismatch)
    summary.output = None if is_stdout(output) else str(output)

    due: Sequence[int] = range(len(opened))
    earlier: Iterator[Row] = iter(())
    if append and is_main and Path(output).exists():
        due, summary.kept = new_images(predictor, Path(output), form)
        earlier = read_rows(Path(output), form, columns.names)
    if append and distributed:
        due = job.all_gather(due)[0]

    part = f".{job.rank() + 1}-of-{job.world_size()}" if distributed and job.world_size() > 1 else ""
    settings = {"columns": columns.names, "classes": columns.classes, "unsure": unsure_below, "strength": strength}
    with _journal(beside(output, f".resume{part}"), model, settings) as journal:
        rows = _rows(predictor, due, journal, summary, distributed, on_skip or warn_of_skip, progress)
        if is_main:
            with _opened(output) as stream:
                form.write(columns.names, chain(earlier, map(form.cells, rows)), stream)
        else:
            list(rows)
        if distributed:
            job.all_gather(None)  # every journal stays until the output is whole
    return summary


def _columns(model: Model, top_k: int, probabilities: bool, unsure_below: float | None) -> Columns:
    if not isinstance(model, Model):
        raise UnshiftError(f"Predicting needs a Model, not {type(model).__name__}; unshift.load makes one.")
    return Columns(model, top_k=top_k, probabilities=probabilities, unsure_below=unsure_below)


def _rows(
    predictor: Predictor,
    due: Sequence[int],
    journal: Journal | None,
    summary: Summary,
    shared: bool,
    on_skip: OnSkip,
    progress: bool,
) -> Iterator[Row]:
    """The rows of the images that are due. In a job the main process yields them all, and the others none."""
    images, lost = predictor.images, dict[int, str]()

    def skip(index: int, error: UnshiftError) -> None:
        lost[index] = str(error)
        on_skip(index, error)

    own = job.own_shard(images.subset(due), predictor.batch_size) if shared else range(len(due))
    results = predictor.run(due[own.start : own.stop], journal, skip)
    with progress_bar("Predicting", len(due), show=progress) as advance:
        for index, values in job.chain(results) if shared else results:
            yield summary.count(dict(zip(predictor.columns.names, [file_of(images, index), *values], strict=True)))
            advance(1)
    shares = job.all_gather((lost, predictor.resumed)) if shared else [(lost, predictor.resumed)]
    reasons = {index: reason for each, _ in shares for index, reason in each.items()}
    summary.skipped, summary.resumed = list(reasons.values()), sum(resumed for _, resumed in shares)
    require_readable(images, [index for index in range(len(images)) if index not in reasons])


@contextmanager
def _journal(path: Path | None, model: Model, settings: Mapping[str, object]) -> Iterator[Journal | None]:
    """A run that is stopped keeps its journal. One that ends, or is refused, has no more use for it."""
    if path is None:
        yield None
        return
    calibration = calibration_of(model)
    identity = {
        "weights": digest(model.plain.module.state_dict().values()),
        "calibration": calibration and digest([calibration.detector.whitening, *calibration.mixes.values()]),
        "preprocessing": model.preprocessing.model_dump(mode="json"),
        "task": model.task,
    }
    journal, keep = Journal(path, {**identity, **settings}), True
    try:
        yield journal
        keep = False
    except UnshiftError:
        keep = False
        raise
    finally:
        journal.close(keep=keep)


@contextmanager
def _opened(output: PathLike) -> Iterator[TextIO]:
    if is_stdout(output):
        yield sys.stdout
        return
    with atomic_output(output, PREDICTIONS) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
        yield stream


def _refuse(index: int, error: UnshiftError) -> None:
    raise error
