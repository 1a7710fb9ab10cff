"""Progress, on stderr and only when asked for."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SECONDS_A_LINE = 20


@contextmanager
def progress_bar(description: str, total: int | None, *, show: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar by a count. A file cannot redraw a bar, so it gets a line now and then."""
    if not show:
        yield lambda count: None
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    console, printed = Console(stderr=True), time.monotonic()
    with Progress(*columns, console=console, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task(description, total=total)

        def advance(count: int) -> None:
            nonlocal printed
            bar.advance(task, count)
            if time.monotonic() - printed >= _SECONDS_A_LINE and not (console.is_interactive or console.is_jupyter):
                console.print(bar.get_renderable())
                printed = time.monotonic()

        yield advance
