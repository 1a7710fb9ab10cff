"""Sharing work between the processes that torchrun starts. Without torchrun, the job is one process."""

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
import torch.distributed as dist

from unshift.data.imageset import ImageSet
from unshift.data.loading import OnSkip, load_pixels
from unshift.data.pixels import Pixels
from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError

Item = TypeVar("Item")

# A fast machine may wait long for a slow one. A dead one is noticed at once, when its connection closes.
_PATIENCE = timedelta(hours=24)
_UNITS_AT_ONCE = 4  # of each process, between two exchanges
_SHARING = ContextVar("sharing", default=False)


@contextmanager
def job() -> Iterator[None]:
    """Join the torchrun job, if this process is part of one. Only results travel, so gloo serves GPUs too."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or active():
        yield
        return
    # An optimiser would import this later. Its default arguments then keep gloo's threads, which can abort at exit.
    import_module("torch.distributed.nn")
    dist.init_process_group("gloo", timeout=_PATIENCE)
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error).lower():  # gloo raises plain RuntimeErrors
            raise UnshiftError("Another process of this job stopped, so the job has failed.") from error
        raise
    finally:
        dist.destroy_process_group()


def active() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if active() else 0


def world_size() -> int:
    return dist.get_world_size() if active() else 1


def is_main() -> bool:
    """Whether this is the process that reports and writes."""
    return rank() == 0


def shard(count: int, unit: int = 1) -> range:
    """This process's run of `range(count)`, possibly empty. With the batch size as `unit`, batches stay the same."""
    units = math.ceil(count / unit)
    start, stop = (min(count, unit * math.ceil(units * part / world_size())) for part in (rank(), rank() + 1))
    return range(start, stop)


def own_shard(images: ImageSet, batch_size: int) -> range:
    """The indices of this process's images, once all processes are known to see the same ones."""
    require_same("images", images.files or len(images))
    return shard(len(images), batch_size)


def gather(item: Item) -> list[Item]:
    """Every process's item in rank order on the main process, and an empty list on the others."""
    if not active():
        return [item]
    items: list[Any] = [None] * world_size() if is_main() else []
    dist.gather_object(item, items or None)
    return items


def all_gather(item: Item) -> list[Item]:
    """Every process's item in rank order, on each of them."""
    if not active():
        return [item]
    items: list[Any] = [None] * world_size()
    dist.all_gather_object(items, item)
    return items


def chain(items: Iterable[Item]) -> Iterator[Item]:
    """Every process's items in rank order on the main process, which streams its own. Nothing on the others."""
    if is_main():
        yield from items
    for part in gather([] if is_main() else list(items)):
        yield from part


def require_same(description: str, value: object) -> None:
    """Stop the job if its processes disagree on something, such as the files in a folder."""
    if active() and len(set(all_gather(hashlib.sha256(ascii(value).encode()).hexdigest()))) > 1:
        raise UnshiftError(f"The processes of this job do not all see the same {description}.")


@contextmanager
def sharing(wanted: bool) -> Iterator[None]:
    """Inside, the job's processes run the same code, split what goes through `share`, and each gets all of it."""
    token = _SHARING.set(wanted and active())
    try:
        yield
    finally:
        _SHARING.reset(token)


def is_sharing() -> bool:
    return _SHARING.get()


def share(work: Callable[[range], Iterable[Item]], count: int, unit: int) -> Iterator[Item]:
    """What `work` makes of `range(count)`, in order."""
    if not is_sharing():
        yield from work(range(count))
        return
    require_same("work to do", count)
    unit = max(all_gather(unit))  # each GPU has a batch size to suit it
    for start in range(0, count, step := _UNITS_AT_ONCE * unit * world_size()):
        own = shard(min(step, count - start), unit)
        for items in all_gather(list(work(range(start + own.start, start + own.stop)))):
            yield from items


def map_pixels(
    function: Callable[[Iterator[tuple[Pixels, np.ndarray]]], Iterable[Item]],
    images: ImageSet,
    preprocessing: Preprocessing,
    batch_size: int,
    on_skip: OnSkip | None = None,
) -> Iterator[Item]:
    """What `function` makes of the batches of `load_pixels`, of which each process decodes its `share`."""

    def work(rows: range) -> Iterable[Item]:
        skip = None if on_skip is None else lambda at, error: on_skip(rows[at], error)
        workers = None if images.files else 0
        batches = load_pixels(images.subset(rows), preprocessing, batch_size, workers=workers, on_skip=skip)
        return function((pixels, rows.start + indices) for pixels, indices in batches)

    return share(work, len(images), batch_size)


def from_main(work: Callable[[], Item]) -> Item:
    """What the main process makes on its own, on every process that is sharing."""
    if not is_sharing():
        return work()
    with sharing(False):
        made: Any = work() if is_main() else None
    return all_gather(made)[0]
