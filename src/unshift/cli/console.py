"""What commands say: results on stdout, everything else on stderr, and users' text never read as markup."""

import json
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import typer

from unshift.words import counted

#: Set while `-o -` sends the output file to stdout, which then carries nothing else.
STDOUT_TAKEN = ContextVar("stdout_taken", default=False)


def printable(text: object) -> str:
    """The text with control characters spelt out, so that a file name cannot steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def say(text: str = "") -> None:
    """Print a result."""
    typer.echo("\n".join(map(printable, text.split("\n"))), err=STDOUT_TAKEN.get())


def note(text: str) -> None:
    """Print a remark that is not part of the result."""
    typer.echo("\n".join(map(printable, text.split("\n"))), err=True)


def print_json(data: Any) -> None:
    typer.echo(json.dumps(data, indent=2, default=str), err=STDOUT_TAKEN.get())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a result whose first column is names and whose others are figures."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        say("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())


class Skipped:
    """An `on_skip` for the loaders: names each unreadable file once, and counts them."""

    def __init__(self) -> None:
        self.reasons: dict[str, None] = {}

    def __call__(self, index: int, error: Exception) -> None:
        if str(error) not in self.reasons:
            self.reasons[str(error)] = None
            note(f"Skipped: {error}")

    def __len__(self) -> int:
        return len(self.reasons)

    def __bool__(self) -> bool:
        return True  # so that `on_skip or ...` does not take an empty one for none

    def merge(self) -> None:
        """Under torchrun, tell the main process what the others skipped. Every process must call this."""
        from unshift.distributed import gather

        for reasons in gather(self.reasons):
            self.reasons |= reasons

    def report(self) -> None:
        if self.reasons:
            note(f"Skipped {counted(len(self), 'unreadable file')}.")
