"""The table of answers. The file is the only record, so each answer is written before it counts."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from unshift.data.cells import cell_text, file_cell, text_cell
from unshift.data.file_finder import FileFinder
from unshift.data.label_sources import SHEET_HEADER
from unshift.data.text import read_text
from unshift.errors import UnshiftError, first_line
from unshift.files import atomic_output


class Answer(NamedTuple):
    label: str  # empty for "can't tell"
    asked: str  # "chosen" or "random"; empty if the label was given elsewhere


class Sheet:
    """`answers` are by each image's index. Rows of images that are gone stay as they are."""

    def __init__(self, path: Path, files: Sequence[str]) -> None:
        self.path, self._files, self._finder = path, files, FileFinder(files)
        self.answers: dict[int, Answer] = {}
        self.gone: list[list[str]] = []
        self._text = ""
        self.refresh()

    def refresh(self) -> None:
        """Take over what another program has saved meanwhile. A file that was deleted is written again."""
        text = read_text(self.path, "label file") if self.path.is_file() and self.path.stat().st_size else self._text
        if text == self._text:
            return
        rows, answers, gone = self._rows(text), dict[int, Answer](), []
        for row, found in zip(rows, self._finder.find_all(row[0] for row in rows), strict=True):
            answer = Answer(cell_text(row[1]), row[2])
            if len({self._files[index] for index in found}) != 1:
                gone.append(row)
            elif any(answer) and answers.setdefault(found[0], answer).label != answer.label:
                raise UnshiftError(f"{self.path} has two labels for {row[0]}; remove one.")
        self.answers, self.gone, self._text = answers, gone, text

    def record(self, index: int, answer: Answer | None) -> None:
        """None takes an answer back. If the write fails, nothing has changed."""
        self.refresh()
        answers = {at: each for at, each in (self.answers | {index: answer}).items() if each is not None}
        rows = [[_file_cell(self._files[at]), text_cell(label), asked] for at, (label, asked) in answers.items()]
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows([SHEET_HEADER, *self.gone, *rows])
        try:
            with atomic_output(self.path) as partial:
                partial.write_text(text.getvalue(), encoding="utf-8-sig", newline="")  # Excel needs the mark
        except OSError as error:
            raise UnshiftError(
                f"That answer could not be saved to {self.path} ({error.strerror or first_line(error)}); "
                "the earlier ones are safe, so give it again when that is mended."
            ) from error
        self.answers, self._text = answers, text.getvalue()

    def _rows(self, text: str) -> list[list[str]]:
        """Of our table, or of the one from `check --to-label`, with any separator that a spreadsheet saves."""
        for separator in ",;\t":
            try:
                cells = list(csv.reader(io.StringIO(text, newline=None), delimiter=separator))
            except csv.Error:
                continue
            header, *rows = [[cell.strip() for cell in row] for row in cells if any(row)] or [[]]
            if tuple(header) in (SHEET_HEADER, SHEET_HEADER[:2]) and not any(any(row[len(header) :]) for row in rows):
                return [[*row, "", ""][:3] for row in rows]
        raise UnshiftError(
            f"{self.path} is not a table with only the columns file and label, so it is left as it is; "
            "choose another output."
        )


def _file_cell(file: str) -> str:
    return file_cell(f"./{file}" if file[:1].isspace() else file)  # readers drop the spaces around a cell
