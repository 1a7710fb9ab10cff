"""A file of class names: plain lines, numbered lines, a table, or JSON."""

import ast
import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unshift.data.table import FENCE, heading_key
from unshift.data.text import read_text
from unshift.errors import UnshiftError, first_line

_INDEX_HEADINGS = ("index", "idx", "id", "classindex", "classid", "labelid")
_NAME_HEADINGS = ("name", "classname", "labelname", "displayname", "label", "class", "category")
_LIST_KEYS = ("id2label", "label2id", "class_to_idx", "classes", "class_names", "labels", "names", "categories")
_NUMBER_FIRST = re.compile(r"(?P<number>\d{1,9})(?P<mark>[.)]?\s[\s,;:]*(?:-\s+)?|[,;:][\s,;:]*)(?P<name>.+)")
_NUMBER_LAST = re.compile(r"(?P<name>.+?)(?P<mark>[\s,;:]+)(?P<number>\d{1,9})")
_WORDNET_ID = re.compile(r"n\d{8}\s+(?=\S)|n\d{8}[,;:]\s*(?=\S)")
_LINES_ABOVE_HEADER = 8


def read_class_list(path: Path) -> list[str]:
    """The names, in the order of a model's outputs."""
    text = FENCE.sub("", read_text(path, "list of classes")).strip()
    if (text and path.suffix.lower() == ".json") or re.fullmatch(r"""\[\s*["'].*]|\{.*:.*}""", text, re.DOTALL):
        names = _from_data(_parsed(text, path), path)
    else:
        lines = [line.strip() for line in text.splitlines()]
        names = _from_lines([line for line in lines if line.strip(",;")], path)
    if not names:
        raise UnshiftError(f"The list of classes {path} holds no names.")
    return names


def _parsed(text: str, path: Path) -> Any:
    """JSON, or a list or dict as Python prints it."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise UnshiftError(f"The list of classes {path} is not JSON ({first_line(error)}).") from error


def _from_data(data: Any, path: Path) -> list[str]:
    if isinstance(data, dict):
        if inner := next((data[key] for key in _LIST_KEYS if isinstance(data.get(key), list | dict)), None):
            return _from_data(inner, path)
        if all(isinstance(index, int) for index in data.values()):
            return _by_number([(index, str(name)) for name, index in data.items()], path)
        if all(map(_is_number, data)):
            return _by_number([(int(index), _name_in(entry, path)) for index, entry in data.items()], path)
    elif isinstance(data, list):
        numbered = [(_number_in(entry), _name_in(entry, path)) for entry in data]
        if all(number is None for number, _ in numbered):
            return [name for _, name in numbered]
        return _by_number([(number, name) for number, name in numbered if number is not None], path)
    raise UnshiftError(f"{path} does not say which output each class is; give a list of names, or their indices.")


def _number_in(entry: Any) -> int | None:
    if isinstance(entry, dict):
        entry = [entry[key] for key in _INDEX_HEADINGS if key in entry]
    return int(entry[0]) if isinstance(entry, list | tuple) and entry and _is_number(entry[0]) else None


def _name_in(entry: Any, path: Path) -> str:
    """A name, the second of `[id, name]`, or a record's."""
    if isinstance(entry, dict):
        fields = {heading_key(str(key)): value for key, value in entry.items()}
        entry = next((fields[key] for key in _NAME_HEADINGS if key in fields), entry)
    elif isinstance(entry, list | tuple) and len(entry) in (1, 2):
        entry = entry[-1]
    if not isinstance(entry, str | int):
        raise UnshiftError(f"The list of classes {path} has {entry!r:.60} where a name should be.")
    return str(entry).strip()


def _from_lines(lines: Sequence[str], path: Path) -> list[str]:
    first = {heading_key(word) for line in lines[:1] for word in re.split("[,;\t]", line)}
    is_header = first & {*_INDEX_HEADINGS} and first <= {"", *_INDEX_HEADINGS, *_NAME_HEADINGS}
    if is_header and all(map(_is_number, lines[1:])):
        return []
    if len(lines) < 2:
        return [name for line in lines for name in _cells(line.rstrip(",;"), max(",;\t", key=line.count))]
    if (names := _from_table(lines, path)) is not None:
        return names
    if all(line.endswith((",", ";")) for line in lines[:-1]):  # empty columns of a spreadsheet, or a list in code
        lines = [line.rstrip(",; ") for line in lines]
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        found = [match for line in lines if (match := pattern.fullmatch(line.replace('"', "")))]
        if len(found) == len(lines) and _is_numbering(found):
            return _by_number([(int(each["number"]), _bare(each["name"])) for each in found], path)
    bulleted = all(re.match(r"[-*] \S", line) for line in lines)
    return [_bare(line[2:] if bulleted else line) for line in lines]


def _from_table(lines: Sequence[str], path: Path) -> list[str] | None:
    """The names under a header such as `index,name`, if there is one."""
    for start, line in enumerate(lines[:_LINES_ABOVE_HEADER]):
        separator = max(",;\t ", key=lambda each: (each in line, each != " ", line.count(each)))
        header = [heading_key(each) for each in _cells(line, separator)]
        name = next((header.index(heading) for heading in _NAME_HEADINGS if heading in header), None)
        if name is None or len(header) < 2 or (separator == " " and header[0] not in _INDEX_HEADINGS):
            continue
        rows = [_cells(row, separator) if separator != " " else row.split(None, 1) for row in lines[start + 1 :]]
        if not rows or not all(len(row) > name and row[name] for row in rows):
            raise UnshiftError(f"The list of classes {path} lacks a name in a row under its header.")
        if any(any(row[len(header) :]) for row in rows):
            raise UnshiftError(f"A row of {path} has too many cells; put quotes around a name with {separator!r}.")
        for heading in (*_INDEX_HEADINGS, "number", "no", *_NAME_HEADINGS, ""):
            at = header.index(heading) if heading in header else name
            if at != name and all(len(row) > at and _is_number(row[at]) for row in rows):
                return _by_number([(int(row[at]), row[name]) for row in rows], path)
        return [row[name] for row in rows]
    return None


def _is_numbering(lines: Sequence[re.Match[str]]) -> bool:
    """Whether the numbers count the lines, and are no part of the names, as in `20 km/h` or `grade 1`."""
    if any(line["mark"].strip(" ") and re.search(r"[^\W\d]", line["name"]) for line in lines):
        return True
    distinct = len({line["name"] for line in lines}) >= 0.99 * len(lines)  # ImageNet has two cranes
    return distinct and min(int(line["number"]) for line in lines) <= 1


def _by_number(numbered: Sequence[tuple[int, str]], path: Path) -> list[str]:
    numbers = [number for number, _ in numbered]
    first = int(0 not in numbers)
    if lacking := set(range(first, first + len(numbers))) - set(numbers):
        raise UnshiftError(
            f"The classes in {path} must be numbered from 0 or 1 without gaps or repeats, and {min(lacking)} is absent."
        )
    if first and len(numbers) > 9 and numbers != sorted(numbers):
        raise UnshiftError(
            f"The numbers in {path} start at 1 and are out of order, so they may name class folders, among which 10 "
            "comes before 2; list the names in the order of the model's outputs."
        )
    return [name for _, name in sorted(numbered)]


def _bare(name: str) -> str:
    """Without quotes, and without the id that ImageNet's lists put first."""
    name = name[found.end() :] if (found := _WORDNET_ID.match(name)) else name.strip()
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] in "\"'" else name


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error as error:
        raise UnshiftError(f"The list of classes is not a list of names ({error}).") from error


def _is_number(value: Any) -> bool:
    return re.fullmatch(r"[0-9]{1,9}", str(value)) is not None
