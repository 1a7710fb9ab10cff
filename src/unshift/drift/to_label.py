"""The table in which to label images."""

from collections.abc import Mapping

from unshift.files import OutputKind, PathLike, atomic_output
from unshift.prediction.tables import Csv

# Only while every label is still empty: one that was filled in is someone's work.
EMPTY_TABLE = OutputKind("an empty table of images to label", rb"\A(\xef\xbb\xbf)?file,label\r?\n(.*,\r?\n)*\Z")


def write_table(path: PathLike, labels: Mapping[str, str]) -> None:
    """A row for each file. Excel needs the byte order mark to read names as UTF-8."""
    form = Csv()
    # Readers drop the spaces around a cell.
    files = (f"./{file}" if file[:1].isspace() else file for file in labels)
    rows = (form.cells({"file": file, "label": label}) for file, label in zip(files, labels.values(), strict=True))
    with atomic_output(path, EMPTY_TABLE) as partial, partial.open("w", encoding="utf-8-sig", newline="") as stream:
        form.write(["file", "label"], rows, stream)
