"""Users' text as cells that no spreadsheet takes for a formula, and back."""

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\n")


def file_cell(path: str) -> str:
    """It is still a valid path."""
    return _guarded(path, "./")


def text_cell(text: str) -> str:
    return _guarded(text, "'")


def cell_text(cell: str) -> str:
    """The text that `text_cell` was given."""
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell


def escaped(text: str) -> str:
    """A file name need not be valid Unicode, and the csv module would leave a carriage return unquoted."""
    return text.encode(errors="backslashreplace").decode().replace("\r", "\\r")


def _guarded(text: str, guard: str) -> str:
    return guard + escaped(text) if _is_formula(escaped(text)) else escaped(text)


def _is_formula(text: str) -> bool:
    return text.lstrip(" ").startswith(_FORMULA_STARTS)
