"""The error that bad input raises, and helpers that word it."""

import re
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType

_MOST_NAMES_LISTED = 25


class UnshiftError(ValueError):
    """Input that unshift cannot use. The message names the cause and, where there is one, the fix."""


class FolderError(UnshiftError):
    """Met in reading one file, but true of its whole folder. It ends the run where other errors skip the file."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UnshiftError:
    """The error for a name that is not among `known`, with a suggestion if it looks misspelt."""
    names = list(known)
    if close := get_close_matches(str(name), names, n=1):
        return UnshiftError(f"Unknown {kind} {name!r}; did you mean {close[0]!r}?")
    choices = f"; choose from {', '.join(names)}" if 0 < len(names) <= _MOST_NAMES_LISTED else ""
    return UnshiftError(f"Unknown {kind} {name!r}{choices}.")


def first_line(error: BaseException) -> str:
    """Another library's error, cut to fit inside one of our sentences."""
    return str(error).strip().partition("\n")[0].rstrip(". ") or type(error).__name__


def warn_of_skip(index: int, error: UnshiftError) -> None:
    """What a verb does with an unreadable file, unless its caller wants to be told in another way."""
    warnings.warn(f"Skipped: {error}", stacklevel=2)


def is_out_of_memory(error: BaseException) -> bool:
    """torch's CPU allocator raises a plain RuntimeError."""
    said = isinstance(error, RuntimeError) and re.search(r"(out of|can't allocate|not enough) memory", str(error))
    return isinstance(error, MemoryError) or bool(said)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that an optional extra provides, or say what to install."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UnshiftError(
            f"This needs {module}, which comes with the {extra!r} extra: "
            f'run pip install ".[{extra}]" in your clone of unshift.'
        ) from error
