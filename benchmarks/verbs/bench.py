"""What every job is given, and how it prints."""

from argparse import Namespace
from functools import cached_property
from pathlib import Path

from benchmarks.verbs.processes import ROOT, Run, Version

_TIMED_CALLS = """
import sys, time
import unshift
for index, call in enumerate(sys.argv[1:]):
    start = time.perf_counter()
    exec(call)
    print(time.perf_counter() - start)
"""


class Bench(Namespace):
    """The command line's options, and the two versions."""

    @cached_property
    def scratch(self) -> Path:
        (folder := self.work / "verbs").mkdir(parents=True, exist_ok=True)
        return folder

    @cached_property
    def current(self) -> Version:
        return Version(ROOT, self.scratch / "current")

    @cached_property
    def released(self) -> Version:
        return Version(self.needed("release"), self.scratch / "released")

    def needed(self, option: str) -> Path:
        if getattr(self, option) is None:
            raise SystemExit(f"This job needs --{option}.")
        return getattr(self, option)

    def count(self, usual: int, least: int = 50) -> int:
        return max(least, round(usual * self.scale))

    def calls(self, *calls: str, **options) -> Run:
        """Python statements in one fresh process, which prints the seconds of each."""
        return self.current.python("-c", _TIMED_CALLS, *calls, **options)


def print_heading(*columns: str) -> None:
    print()
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_contest_heading() -> None:
    print_heading("Job", "Against", "Its time", "Ours", "As fast", "In CPU time", "Notes")


def print_contest(job: str, against: str, theirs: Run, ours: Run, notes: str = "") -> None:
    times = f"{theirs.seconds:.1f} s", f"{ours.seconds:.1f} s"
    ratios = f"{theirs.seconds / ours.seconds:.2f}x", f"{theirs.cpu_seconds / ours.cpu_seconds:.2f}x"
    print_row(job, against, *times, *ratios, notes)
