"""The `unshift` command: its subcommands, and the one place where errors become a sentence and an exit code."""

import atexit
import ctypes
import gc
import inspect
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Annotated, Any

import typer

from unshift import __version__
from unshift.cli.console import STDOUT_TAKEN, note, say
from unshift.cli.inputs import Command
from unshift.errors import UnshiftError, first_line, is_out_of_memory
from unshift.files import is_stdout

COMMANDS = (
    "demo",
    "check",
    "label",
    "adapt",
    "evaluate",
    "export",
    "predict",
    "calibrate",
    "inspect",
    "train",
    "corrupt",
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"unshift {__version__}")
        raise typer.Exit


@app.callback()
def _unshift(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Keep a trained image classifier accurate when its input shifts.

    \b
    Example:
      unshift predict photos/ --model timm/resnet50.a1_in1k -o predictions.csv

    Exit codes: 0 done, 1 bad input or a failed write, 2 a wrong command line, 3 drift and 4 too little
    evidence (check --fail-on-drift), 130 Ctrl-C, 143 terminated.
    """


def _with_plain_errors(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(**arguments: Any) -> None:
        STDOUT_TAKEN.set(is_stdout(arguments.get("output")))
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            warnings.filterwarnings("ignore", module=r"PIL\.")  # they name no file; `read_image` has the last word
            try:
                command(**arguments)
            except Exception as error:
                if (sentence := _sentence(error)) is None:
                    raise
                note(f"Error: {sentence}")
                raise typer.Exit(1) from error

    return run


def _sentence(error: Exception) -> str | None:
    """What to tell the user, or None for a fault of ours, which keeps its traceback."""
    if isinstance(error, UnshiftError):
        return str(error)
    if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
        return f"{error.strerror or first_line(error)}{f': {error.filename}' if error.filename else ''}."
    if is_out_of_memory(error):
        return "Out of memory; try a smaller --batch-size."
    return None


def _help(command: Callable[..., None]) -> str:
    """The command's docstring, with the lines of its example kept from being refilled."""
    return inspect.cleandoc(command.__doc__ or "").replace("\n\nExample", "\n\n\b\nExample")


for _name in COMMANDS:
    _command = getattr(import_module(f"unshift.cli.{_name}"), _name)
    app.command(_name, cls=Command, help=_help(_command))(_with_plain_errors(_command))


def keep_freed_memory() -> None:
    """glibc hands each batch's activations back to the system, and paging them in again takes a tenth of the time."""
    if sys.platform == "linux":
        trim_threshold, mmap_threshold, mallopt = -1, -3, ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 256 * 2**20)
        mallopt(mmap_threshold, 32 * 2**20)


def main() -> None:
    # Unwinding, where the default is to die at once, removes half-written temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows gives a redirected stream its legacy code page
        sys.stdout.reconfigure(encoding="utf-8")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # it logs every retry; we report the outcome
    # The libraries make a million objects that are never garbage. Searching them, at import and at exit, takes seconds.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    keep_freed_memory()
    app(prog_name="unshift")
