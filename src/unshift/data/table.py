"""The rows of a table about images, as people and spreadsheets save it, and the column that names the images."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from unshift.data.file_finder import FileFinder
from unshift.data.images import SUFFIXES, has_image_suffix
from unshift.data.text import read_text
from unshift.errors import UnshiftError

Row = tuple[int, list[str]]  # the line's number, and its cells

# In order of preference, without case, spaces or punctuation.
LABEL_HEADINGS = ("label", "class", "classname", "category", "target", "classindex", "classid", "wnid")
_FILE_HEADINGS = ("file", "filename", "filepath", "path", "imagepath", "imagename", "image", "img", "imageid")
_INDEX_HEADING = re.compile(r"|index|unnamed\d+")  # as pandas and R write them
_SEPARATORS = ",;\t| "
_PATH_THEN_LABEL = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, SUFFIXES))}))\s+(.*)", re.IGNORECASE)
FENCE = re.compile(r"^```\w*[ \t]*(?=[\r\n]|\Z)", re.MULTILINE)  # as when it is copied from Markdown
_UNSPLIT_HEADER = re.compile(r'"?(\w+),(\w+)"?(?:([;\t]).*)?')
_ROWS_PROBED = 500
_MOST_COLUMNS_PROBED = 50


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    header: list[str]  # empty if there is none
    rows: list[Row]
    file_column: int
    other_file_columns: list[int]  # those that name the same images in another way, or number the rows

    def title(self, column: int) -> str:
        return _title(self.header, column)

    def column_named(self, name: str) -> int:
        return _column_named([(0, self.header)], name, self.path, max(len(cells) for _, cells in self.rows))


def read_table(path: Path, finder: FileFinder, file_column: str | None = None) -> Table:
    text = FENCE.sub("", read_text(path, "label file"))
    if not text.strip():
        raise UnshiftError(f"{path} is empty; it needs a column that names the images, and one of labels.")
    try:
        if _lists_only_images(text, finder):
            raise UnshiftError(f"{path} names images, but has no column of labels; add one.")
        text = _rejoined(text, finder)
        separator = max(_SEPARATORS, key=lambda each: _fit(list(islice(_rows(text, each), _ROWS_PROBED)), finder))
        rows = list(_rows(text, separator))
    except csv.Error as error:
        raise UnshiftError(f"{path} is not a CSV table ({error}).") from error
    probed = [row for row in rows[:_ROWS_PROBED] if len(row[1]) > 1]
    named = _images_by_column(probed, finder)
    if file_column is not None:
        chosen = _column_named(probed, file_column, path, len(named))
    elif (found := _file_column(probed, named, path)) is not None:
        chosen = found
    elif len(rows) == 1 and probed:
        raise UnshiftError(f"{path} has no rows under its header.")
    else:
        raise UnshiftError(
            f"{path} needs a column that names the images, such as {finder.files[0]!r}, and one of labels."
        )
    header, start = _header(probed, named[chosen] if chosen < len(named) else {}, chosen)
    body = [(line, cells) for line, cells in rows if line >= start and cells != header]  # joined tables repeat it
    if not body:
        raise UnshiftError(f"{path} has no rows under its header that name an image, such as {finder.files[0]!r}.")
    return Table(path, separator, header, body, chosen, _redundant(header, body, named, chosen))


def cell(cells: Sequence[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).casefold()


def is_among(heading: str, known: Sequence[str]) -> bool:
    return heading_key(heading) in (*known, *(f"{name}s" for name in known))


def is_index(heading: str) -> bool:
    return heading_key(heading) == "id" or _INDEX_HEADING.fullmatch(heading_key(heading)) is not None


def _rows(text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None)
    if separator == " ":
        yield from ((line, _words(row.strip())) for line, row in enumerate(lines, 1) if row.strip())
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [each.strip() for each in row]):
            yield reader.line_num, cells


def _lists_only_images(text: str, finder: FileFinder) -> bool:
    rows = [cells for _, cells in islice(_rows(text, ","), _ROWS_PROBED)]
    names = [cells[0] for cells in rows[1:]]
    return bool(names) and all(len(cells) == 1 for cells in rows) and all(finder.find_all(names))


def _rejoined(text: str, finder: FileFinder) -> str:
    """A table of `file,label` as it was meant, if a spreadsheet that splits at semicolons has filled it in.

    There each row opens as one cell, and people type its label into the next: `a.png,;cat`.
    """
    header = _UNSPLIT_HEADER.fullmatch(next(io.StringIO(text, newline=None), "").strip("\n "))
    if not (header and is_among(header[1], _FILE_HEADINGS) and is_among(header[2], LABEL_HEADINGS)):
        return text
    if not (header[3] or header[0].startswith('"') or re.search(r',"?;', text)):
        return text
    separator, rejoined = header[3] or ";", io.StringIO()
    writer, rows = csv.writer(rejoined), csv.reader(io.StringIO(text, newline=None), delimiter=separator)
    next(rows)
    writer.writerow(header.group(1, 2))
    for cells in rows:
        row = separator.join(cells)  # a name may hold either separator
        ends = [comma.start() for comma in re.finditer(",", row)] or [len(cells[0]) if cells else 0]
        end = next((end for end in ends if next(finder.find_all([row[:end].strip('" ')]))), ends[0])
        labels = (label.strip('" ') for label in row[end + 1 :].split(separator))
        writer.writerow([row[:end].strip('" '), *dict.fromkeys(filter(None, labels))])
    return rejoined.getvalue()


def _words(row: str) -> list[str]:
    """The cells of `path label`, either of which may hold spaces."""
    if row.startswith('"') or not (parts := _PATH_THEN_LABEL.fullmatch(row)):
        return next(csv.reader([row], delimiter=" ", skipinitialspace=True))
    path, rest = parts.groups()
    return [path, *(rest.split() if re.fullmatch(r"[-\d.\s]+", rest) else [rest.strip('"')])]


def _images_by_column(rows: Sequence[Row], finder: FileFinder) -> list[dict[int, int]]:
    """For each column, the image that it names on each line where it names one."""
    width = min(max((len(cells) for _, cells in rows), default=0), _MOST_COLUMNS_PROBED)
    columns = (finder.find_all(cell(cells, column) for _, cells in rows) for column in range(width))
    return [{line: found[0] for (line, _), found in zip(rows, column, strict=True) if found} for column in columns]


def _fit(rows: Sequence[Row], finder: FileFinder) -> tuple[int, int, int]:
    """How well a separator suits: the rows that then name an image by more than a number, at all, or seem to."""
    rows = [row for row in rows if len(row[1]) > 1]
    named = _images_by_column(rows, finder)
    names = [[cells[at] for at, lines in enumerate(named) if line in lines] for line, cells in rows]
    return (
        sum(not all(map(str.isdecimal, found)) for found in names),
        sum(map(bool, names)),
        sum(any(map(has_image_suffix, cells)) for _, cells in rows),
    )


def _file_column(rows: Sequence[Row], named: Sequence[dict[int, int]], path: Path) -> int | None:
    """The column whose values name the most images. Plain numbers are the weakest evidence: they may count rows."""
    columns = range(len(named))
    by_suffix = [at for at in columns if 2 * sum(has_image_suffix(cell(cells, at)) for _, cells in rows) >= len(rows)]
    counts = [len(set(lines.values())) for lines in named]
    if not any(counts):
        return by_suffix[0] if by_suffix else None
    by_name = [at for at in columns if any(line in named[at] and not cells[at].isdecimal() for line, cells in rows)]
    likely = [at for at in columns if 2 * counts[at] > max(counts) or (at in by_suffix and counts[at])]
    rivals = [at for at in likely if at in by_name] or likely + [at for at in by_suffix if at not in likely]
    header, start = _header(rows, named[rivals[0]], rivals[0])
    for keep in (
        lambda heading: not is_among(heading, LABEL_HEADINGS),
        lambda heading: not _INDEX_HEADING.fullmatch(heading_key(heading)),
        lambda heading: is_among(heading, _FILE_HEADINGS),
    ):
        rivals = [at for at in rivals if keep(cell(header, at))] or rivals
    first = max(rivals, key=counts.__getitem__)
    for other in rivals:
        differs = any(named[first].get(line) != at for line, at in named[other].items() if line >= start)
        if other != first and (differs or not counts[other]):
            raise UnshiftError(
                f"Both {_title(header, first)} and {_title(header, other)} of {path} could name the images; "
                "choose one with --file-column."
            )
    return first


def _header(rows: Sequence[Row], named: dict[int, int], column: int) -> tuple[list[str], int]:
    """The header, if there is one, and the first line under it. A title may stand above."""
    with_suffix = [line for line, cells in rows if has_image_suffix(cell(cells, column))]
    start = min(with_suffix if 2 * len(with_suffix) > len(named) else named, default=2**62)
    above = [(line, cells) for line, cells in rows if line < start]
    known = (row for row in reversed(above) if is_among(cell(row[1], column), (*_FILE_HEADINGS, "id")))
    line, header = next(known, above[-1] if above else (start - 1, []))
    return header, line + 1


def _redundant(header: list[str], rows: Sequence[Row], named: Sequence[dict[int, int]], chosen: int) -> list[int]:
    def is_redundant(column: int) -> bool:
        values = [cell(cells, column) for _, cells in rows[:_ROWS_PROBED]]
        numberings = [[str(first + at) for at in range(len(values))] for first in (0, 1)]
        if len(values) > 2 and (values in numberings or named[column] == named[chosen]):
            return True
        return (bool(header) and is_index(cell(header, column))) or all(map(has_image_suffix, values))

    return [column for column in range(len(named)) if column != chosen and chosen < len(named) and is_redundant(column)]


def _column_named(rows: Sequence[Row], name: str, path: Path, width: int) -> int:
    """The column under that heading, or else with that number, from 1."""
    for _, cells in rows[: 1 if name.isdecimal() else _MOST_COLUMNS_PROBED]:
        keys = [heading_key(each) for each in cells]
        if name in cells or (heading_key(name) and heading_key(name) in keys):
            return cells.index(name) if name in cells else keys.index(heading_key(name))
    if name.isdecimal() and 1 <= int(name) <= width:
        return int(name) - 1
    headings = ", ".join(rows[0][1][:_MOST_COLUMNS_PROBED]) if rows else ""
    raise UnshiftError(f"{path} has no column {name!r}{f'; it has {headings}' if headings else ''}.")


def _title(header: Sequence[str], column: int) -> str:
    return repr(cell(header, column)) if cell(header, column) else f"column {column + 1}"
