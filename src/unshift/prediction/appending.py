"""Adding to an earlier output only the files that it lacks."""

from pathlib import Path

from unshift.errors import UnshiftError
from unshift.prediction.predictor import Predictor, file_of
from unshift.prediction.rows import Row
from unshift.prediction.tables import Format, read_rows

_ROWS_REPEATED = 5
_CONFIDENCE_TOLERANCE = 0.01  # another device rounds differently


def new_images(predictor: Predictor, path: Path, form: Format) -> tuple[list[int], int]:
    """The indices of the images that the table has no row for, and its count of rows.

    A table does not say what model wrote it, so a few of its rows are predicted again.
    """
    images, names = predictor.images, predictor.columns.names
    written = [form.cells({"file": file_of(images, index)})["file"] for index in range(len(images))]
    index_of, known, repeats, count = {file: index for index, file in enumerate(written)}, set(), list[bool](), 0
    for row in read_rows(path, form, names):
        count += 1
        known.add(row["file"])
        if len(repeats) < _ROWS_REPEATED and row["file"] in index_of:
            again = predictor.under_any_choice(index_of[row["file"]])
            repeats.append(any(_agree(row, form.cells(dict(zip(names[1:], each, strict=True)))) for each in again))
    if 2 * sum(repeats) < len(repeats):
        raise UnshiftError(
            f"The rows of {path} are not what this model gives for those files: it was written with another model, "
            "other options or other images. Write a new output."
        )
    return [index for index, file in enumerate(written) if file not in known], count


def _agree(earlier: Row, now: Row) -> bool:
    try:
        gap = abs(float(earlier["confidence"]) - float(now["confidence"]))
    except (TypeError, ValueError):
        return False
    return earlier["label"] == now["label"] and gap <= _CONFIDENCE_TOLERANCE
