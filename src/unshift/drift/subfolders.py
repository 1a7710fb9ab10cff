"""The parts of a folder, such as its cameras, each judged on its own."""

import os
import posixpath
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from unshift.data.imageset import ImageSet
from unshift.drift.comparison import FEWEST_DISTINCT, Baseline, ticks
from unshift.drift.part import Part, judged
from unshift.drift.reference import Reference, printable
from unshift.drift.sample import Sample
from unshift.evidence.rules import RULES
from unshift.evidence.scan import FEWEST_IMAGES, MOST_IMAGES, Scan
from unshift.models.model import Model
from unshift.models.task import Task
from unshift.progress import progress_bar

_IMAGES_READ = 2 * FEWEST_IMAGES  # of each, however many there are
_FEWEST_COMPARED = 3


class Subfolder(NamedTuple):
    name: str
    folder: str  # what its images' paths start with
    indices: list[int]


def find_subfolders(images: ImageSet, given: object) -> list[Subfolder]:
    """The several folders that were given, or else the first level at which the images' paths branch."""
    files, root = images.files or [], images.root
    listed = list(given) if isinstance(given, list | tuple) and len(given) > 1 else []
    if root and listed and all(isinstance(each, str | os.PathLike) and os.path.isdir(each) for each in listed):
        paths = list(dict.fromkeys(Path(os.path.abspath(each)) for each in listed))
        starts = [f"{path.relative_to(root).as_posix()}/" if root in path.parents else "" for path in paths]
        inside: dict[str, list[int]] = {start: [] for start in starts}
        for index, file in enumerate(files):
            for start in inside.keys() & {"", *(file[: slash.end()] for slash in re.finditer("/", file))}:
                inside[start].append(index)
        return [Subfolder(name, start, inside[start]) for name, start in zip(_short_names(paths), starts, strict=True)]
    wrapper, members = _wrapper(files), defaultdict[str, list[int]](list)
    if root and isinstance(given, str | os.PathLike) and os.path.isdir(given):  # a camera may have sent nothing
        members |= {each.name: [] for each in Path(root, wrapper).iterdir() if _is_empty_folder(each)}
    for index, name in enumerate(_first_level(files)):
        if name:
            members[name].append(index)
    return [Subfolder(printable(name), f"{wrapper}{name}/", members[name]) for name in sorted(members)]


def judge_subfolders(
    source: Sample, subfolders: Sequence[Subfolder], sample: Scan, reference: Reference, each: int | None = None
) -> list[Part]:
    """They share the level of one test, so that many give no more false alarms than one.

    More images are read of one that has too few in the `sample`: up to `each`, if that is given.
    """
    scanner, images = source.scanner, source.images
    parts = [Part(each.name, len(each.indices), folder=each.folder) for each in subfolders]
    rare = _rare_classes(scanner.model, reference)
    due = [at for at, part in enumerate(parts) if part.count >= FEWEST_IMAGES and part.name not in rare]
    if not due:
        return parts
    task, baseline = scanner.model.task, reference.baseline.for_parts(_first_level(reference.record.files))
    rows = {index: row for row, index in enumerate(sample.indices.tolist())}
    wanted = each or max(_IMAGES_READ, MOST_IMAGES // len(parts))
    with progress_bar("Judging subfolders", len(due), show=scanner.progress) as advance:
        for at in due:
            name, folder, indices = subfolders[at]
            scan = sample[torch.tensor(sorted(rows[index] for index in indices if index in rows), dtype=torch.int64)]
            unread = [index for index in indices if index not in rows]
            if len(scan) < (each or _IMAGES_READ) and unread:
                more = [unread[place] for place in images.subset(unread).sample(wanted - len(scan))]
                scan = Scan.joined([scan, source.read(more, quiet=True)])
            if len(scan) >= FEWEST_IMAGES:
                found = baseline.compare(scan, task, level=RULES.level / len(due), brief=True)
                part = judged(images, scan, reference, found, task)
                parts[at] = replace(part, name=name, count=len(indices), folder=folder)
            advance(1)
    slices = _slices(parts, subfolders, sample, reference.baseline, task)
    return [replace(part, drifted=None, signal=None) if at in slices else part for at, part in enumerate(parts)]


def _slices(
    parts: Sequence[Part], subfolders: Sequence[Subfolder], sample: Scan, baseline: Baseline, task: Task
) -> Collection[int]:
    """Where most subfolders differ alike, and together match the reference, it is too coarse to judge them by."""
    changes = {at: part.signal.change for at, part in enumerate(parts) if part.signal}
    fired = {at for at in changes if parts[at].drifted}
    if len(changes) < _FEWEST_COMPARED or 2 * len(fired) <= len(changes):
        return ()
    limit = RULES.stands_out * statistics.median(changes.values())
    alike = {at for at in fired if changes[at] <= limit and not parts[at].changes.dead}
    others = torch.tensor([index for at in fired - alike for index in subfolders[at].indices], dtype=torch.int64)
    rest = sample[~torch.isin(sample.indices, others)]
    return alike if len(rest) >= FEWEST_IMAGES and baseline.compare(rest, task, brief=True).verdict is False else ()


def _rare_classes(model: Model, reference: Reference) -> set[str]:
    """Those of which the reference has too few scenes to judge a class folder by."""
    counts = Counter(_first_level(reference.record.files)) if reference.record.accuracy is not None else Counter()
    answers = ticks(reference.baseline.scan, model.task).sum(0).int().tolist()
    by_name = dict(zip(model.classes or [], answers, strict=False)) | counts
    return {name for name, count in by_name.items() if count < FEWEST_DISTINCT}


def _first_level(files: Sequence[str]) -> list[str]:
    """Each file's subfolder, or "" for one that is in none."""
    start = len(_wrapper(files))
    return [name if slash else "" for name, slash, _ in (file[start:].partition("/") for file in files)]


def _wrapper(files: Sequence[str]) -> str:
    """The folders, such as a date's, that only lead down to the subfolders. One with images of its own is none."""
    if not files or not (shared := posixpath.commonpath([posixpath.dirname(end) for end in (min(files), max(files))])):
        return ""
    own = any("/" not in file[len(shared) + 1 :] for file in files)
    return shared[: shared.rfind("/") + 1] if own else f"{shared}/"


def _short_names(paths: Sequence[Path]) -> list[str]:
    """Their own names, with as few folders before them as tell them apart."""
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        if len(set(names := [printable("/".join(path.parts[-depth:])) for path in paths])) == len(paths):
            break
    return names


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not path.name.startswith(".") and next(path.iterdir(), None) is None
