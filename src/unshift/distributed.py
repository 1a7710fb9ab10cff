"""Sharing work between the processes that torchrun starts. Without torchrun, the job is one process."""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist

from unshift.data.imageset import ImageSet
from unshift.errors import UnshiftError

Item = TypeVar("Item")

# A fast machine may wait long for a slow one. A dead one is noticed at once, when its connection closes.
_PATIENCE = timedelta(hours=24)


@contextmanager
def job() -> Iterator[None]:
    """Join the torchrun job, if this process is part of one. Only results travel, so gloo serves GPUs too."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or active():
        yield
        return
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
