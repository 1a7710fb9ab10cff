"""What the NP-C benchmarks share: side-by-side timing, and a line that says where a result comes from."""

import statistics
import time
from collections.abc import Callable

import torch

from unshift.data.loading import load_batches
from unshift.reporting.environment import hardware, versions


def describe_machine(device: torch.device) -> str:
    return f"{hardware(device)}; " + ", ".join(f"{name} {version}" for name, version in versions().items())


def as_tensor(images, model):
    return torch.cat([batch.inputs for batch in load_batches(images, model.preprocessing, 64)])


def time_side_by_side(runs: dict[str, Callable[[], object]], seconds: float, device: torch.device) -> dict[str, float]:
    """Each run's time in seconds. They take turns, and each is its median ratio to the first within a turn.

    So a drift in the machine's speed cancels. There are at least three turns, after one to warm up.
    """

    def once(run: Callable[[], object]) -> float:
        start = time.perf_counter()
        run()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    for run in runs.values():
        once(run)
    turns: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(turns) < 3 or time.perf_counter() < deadline:
        turns.append([once(run) for run in runs.values()])
    first = statistics.median(turn[0] for turn in turns)
    return {name: first * statistics.median(turn[at] / turn[0] for turn in turns) for at, name in enumerate(runs)}
