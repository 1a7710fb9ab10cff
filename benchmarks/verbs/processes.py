"""Timing a process from start to end. Nothing here imports torch, as a child's peak memory starts at its parent's."""

import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
RIVALS = Path(__file__).with_name("rivals")


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float
    stdout: str

    @property
    def own_seconds(self) -> float:
        """Of a program that times its own work, and prints that last."""
        return float(self.stdout.split()[-1])


class Version:
    """A checkout's package as pip leaves it, with its bytecode, and with caches of its own."""

    def __init__(self, checkout: Path, folder: Path) -> None:
        self.folder = folder
        shutil.rmtree(package := folder / "unshift", ignore_errors=True)
        shutil.copytree(checkout / "src/unshift", package, ignore=shutil.ignore_patterns("__pycache__"))
        compileall.compile_dir(package, quiet=1)

    def command(self, *arguments: object, **options) -> Run:
        return self.python("-m", "unshift", *arguments, **options)

    def python(self, *arguments: object, caches: Path | None = None, until: str | None = None) -> Run:
        """Both caches lie in `caches`. Without it, the kernels stay compiled and the teacher's cache is cold."""
        paths = [self.folder, ROOT, os.environ.get("PYTHONPATH")]
        environment = {
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths))),
            "NUMBA_CACHE_DIR": str((caches or self.folder) / "kernels"),
            "UNSHIFT_CACHE": str((caches or Path()) / "embeddings"),
        }
        return timed(arguments, environment, until)


def rival(script: str, *arguments: object) -> Run:
    """Offline, so that it does not wait for the hub."""
    return timed([RIVALS / f"{script}.py", *arguments], {"HF_HUB_OFFLINE": "1"})


def timed(arguments, environment: dict[str, str], until: str | None = None) -> Run:
    """Python with these arguments, in an empty folder. It is stopped once it writes `until` to stderr."""
    with ProcessPoolExecutor(1, get_context("spawn")) as parent:
        return parent.submit(_timed, [sys.executable, *map(str, arguments)], environment, until).result()


def side_by_side(runs: dict[str, Callable[[], Run]], rounds: int) -> dict[str, Run]:
    """They take turns. Each gets its run of median time."""
    turns = [{name: run() for name, run in runs.items()} for _ in range(rounds)]
    return {name: statistics.median_low(turn[name] for turn in turns) for name in runs}


def _timed(command: list[str], environment: dict[str, str], until: str | None) -> Run:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as stdout:
        start, said = time.perf_counter(), ""
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen(command, cwd=folder, env=os.environ | environment, **streams)
        for line in process.stderr:
            said += line
            if until and until in line:
                process.kill()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status and not (until and until in said):
            raise RuntimeError(f"{' '.join(command)} failed:\n{said}")
        stdout.seek(0)
        return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, stdout.read())
