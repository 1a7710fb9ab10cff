"""`unshift.predict` and `unshift.write_predictions`"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from unshift import distributed as job
from unshift.data.imageset import ImageSet
from unshift.data.loading import OnSkip, require_readable
from unshift.data.ranges import UnknownRangeError
from unshift.data.sources import ImageSources, open_images
from unshift.errors import UnshiftError, warn_of_skip
from unshift.files import PathLike, check_writable, exclusive, is_stdout
from unshift.models.identity import model_identity
from unshift.models.model import Model
from unshift.prediction.earlier import Addition, plan_addition, require_replaceable
from unshift.prediction.journal import Journal
from unshift.prediction.keys import RowKey
from unshift.prediction.output import TableOutput
from unshift.prediction.predictor import Predictor, file_of
from unshift.prediction.rows import Columns, Row
from unshift.prediction.summary import Predictions, Summary
from unshift.prediction.tables import PREDICTIONS, format_of, read_rows
from unshift.progress import progress_bar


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
    summary = _summary(predictor)
    on_skip = on_skip or (_refuse if opened.listed else warn_of_skip)
    numbered = _rows(predictor, range(len(opened)), None, summary, distributed, on_skip, progress)
    rows = Predictions(row for _, row in numbered)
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
    A hidden file, `.OUTPUT.keys`, says which model and which picture each row is for.

    Args:
        output: a path, or "-" for standard output. It replaces only a table of predictions that nobody has edited.
        format: "csv" or "jsonl". Default: JSON Lines if the output ends in .jsonl or .ndjson, and otherwise CSV.
        append: keep the output's rows, and add rows for the pictures that it lacks, by name and content.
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
    opened, names, on_skip = open_images(images).unlabelled(), columns.names, on_skip or warn_of_skip
    prepare = partial(Predictor, strength=strength, force=force, batch_size=batch_size, workers=workers)
    if is_stdout(output):
        predictor = prepare(model, opened, columns, shared=distributed)
        summary = _summary(predictor)
        rows = _rows(predictor, range(len(opened)), None, summary, distributed, on_skip, progress)
        form.write(names, (form.cells(row) for _, row in rows), sys.stdout)
        return summary

    path, settings = Path(output), {"model": model_identity(model), "unsure_below": unsure_below, "strength": strength}
    with exclusive(path) if is_main else nullcontext():
        table = TableOutput(path, form, names, settings | {"force": force})
        if is_main and table.has_rows and not append:
            require_replaceable(path, names)
        opened = _hashed(opened) if is_main else opened.remembering_keys()
        predictor = prepare(model, opened, columns, shared=distributed)
        addition = Addition(range(len(opened)))
        if is_main and table.has_rows and append:
            addition = plan_addition(predictor, path, form, table.settings)
        due = job.all_gather(addition.due)[0] if distributed else addition.due
        summary = _summary(predictor, output=str(output), kept=len(addition.kept))

        def with_keys(rows: Iterator[tuple[int, Row]]) -> Iterator[tuple[Row, RowKey]]:
            if addition.kept:
                yield from zip(read_rows(path, form, names), addition.kept, strict=False)
            for index, row in rows:
                summary.reused_names += index in addition.namesakes
                yield (cells := form.cells(row)), RowKey.of(cells, opened.key(index))

        with _journal(path, settings | {"columns": names}, distributed) as journal:
            rows = _rows(predictor, due, journal, summary, distributed, on_skip, progress)
            if is_main:
                table.write(with_keys(rows))
            else:
                list(rows)
            if distributed:
                job.all_gather(None)  # every journal stays until the output is whole
    return summary


def _summary(predictor: Predictor, **fields: Any) -> Summary:
    return Summary(predictor.choice, predictor.shift_threshold, predictor.size_mismatch, **fields)


def _hashed(images: ImageSet) -> ImageSet:
    """Before any is predicted: a file that changes in between then gets a new row next time, and not a stale one."""
    images = images.remembering_keys()
    for index in range(len(images)):
        images.key(index)
    return images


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
) -> Iterator[tuple[int, Row]]:
    """The due images' indices and rows. In a job the main process yields them all, and the others none."""
    images, lost = predictor.images, dict[int, str]()

    def skip(index: int, error: UnshiftError) -> None:
        lost[index] = str(error)
        on_skip(index, error)

    own = job.own_shard(images.subset(due), predictor.batch_size) if shared else range(len(due))
    results = predictor.run(due[own.start : own.stop], journal, skip)
    with progress_bar("Predicting", len(due), show=progress) as advance:
        for index, values in job.chain(results) if shared else results:
            row = dict(zip(predictor.columns.names, [file_of(images, index), *values], strict=True))
            yield index, summary.count(row)
            advance(1)
    shares = job.all_gather((lost, predictor.resumed)) if shared else [(lost, predictor.resumed)]
    reasons = {index: reason for each, _ in shares for index, reason in each.items()}
    summary.skipped, summary.resumed = list(reasons.values()), sum(resumed for _, resumed in shares)
    require_readable(images, [index for index in range(len(images)) if index not in reasons])


@contextmanager
def _journal(output: Path, settings: Mapping[str, object], shared: bool) -> Iterator[Journal]:
    """Whatever stops a run, its journal stays, unless the way on is another pixel maximum, which voids the rows."""
    part = f".{job.rank() + 1}-of-{job.world_size()}" if shared and job.world_size() > 1 else ""
    journal, keep = Journal(Path(f"{output}.resume{part}"), settings), True
    try:
        yield journal
        keep = False
    except UnknownRangeError:
        keep = False
        raise
    finally:
        journal.close(keep=keep)


def _refuse(index: int, error: UnshiftError) -> None:
    raise error
