"""The trials. Each gives a list of records, and runs the product's own functions on cached readings."""

import resource
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.check.readings import Readings
from benchmarks.check.rivals import plain_mmd
from unshift.drift import check
from unshift.drift.changes import describe_changes
from unshift.drift.comparison import Baseline
from unshift.drift.fixes import find_fix
from unshift.errors import warn_of_skip
from unshift.evidence.scan import Scanner
from unshift.models.task import Task

TASK = Task()
DRAWS = 10


def accuracy(reading, labels) -> float:
    return (reading.logits.argmax(1) == labels).float().mean().item()


def verdict(baseline, reading) -> dict:
    found = baseline.compare(reading, TASK)
    return {
        "drifted": found.drifted,
        "mix": found.passes("class_mix"),
        "words": describe_changes(reading, baseline, found, TASK).words,
        "mmd": plain_mmd(baseline.scan.features, reading.features),
    }


def detection(readings: Readings, source: str, target: str, shift: str) -> list[dict]:
    """From 100 images. A shift's cost is on the same images without it, and a pair's against the source's own."""
    baseline, rng = Baseline.of(readings.source(source)[1], TASK), np.random.default_rng(0)
    reading, labels = readings.target(source, target, shift)
    own, own_labels = readings.target(source, source)
    same = torch.isin(own.indices, reading.indices) if shift else slice(None)
    cost = accuracy(own[same], own_labels[same]) - accuracy(reading, labels)
    draws = [torch.from_numpy(rng.permutation(len(reading))[:100]) for _ in range(1 if shift else DRAWS)]
    return [{"cost": cost} | verdict(baseline, reading[rows]) for rows in draws]


def false_alarms(readings: Readings, source: str, kind: str) -> list[dict]:
    """Fresh images of the source: 50, all, those of half of the classes, or frames of ten scenes."""
    baseline, rng = Baseline.of(readings.source(source)[1], TASK), np.random.default_rng(0)
    reading, labels = readings.target(source, source, "frames" * (kind == "frames"))
    draws = [np.arange(len(labels))]
    if kind == "50":
        draws = [rng.permutation(len(labels))[:50] for _ in range(2 * DRAWS)]
    elif kind == "mix":
        classes = int(labels.max()) + 1
        draws = [np.flatnonzero(np.isin(labels, rng.permutation(classes)[: classes // 2])) for _ in range(DRAWS)]
    return [verdict(baseline, reading[torch.from_numpy(rows)]) for rows in draws if len(rows) >= 20]


def fixes(readings: Readings, source: str, shift: str) -> list[dict]:
    baseline, (reading, _) = Baseline.of(readings.source(source)[1], TASK), readings.target(source, source, shift)
    found, images = baseline.compare(reading, TASK), readings.images(source, readings.split, shift)
    scanner = Scanner(readings.model(source), warn_of_skip)
    fix = find_fix(scanner, images, reading, baseline, found) if found.drifted else None
    return [{"drifted": found.drifted, "fix": fix and fix.name}]


def scaling(readings: Readings, count: int, teacher: str | None) -> dict:
    """A whole check of `count` files, of up to 1,000 different crops of cartoons that the teacher has not seen."""
    cartoons, rng = readings.images("pacs/cartoon", "train"), np.random.default_rng()
    folder = readings.work / f"cartoons-{count}"
    folder.mkdir(exist_ok=True)
    for index in range(count):
        path = Path(folder, f"{index}.jpg")
        path.unlink(missing_ok=True)
        if index < 1000:
            x, y, side = rng.integers((0, 0, 120), (20, 20, 141))
            picture = Image.fromarray(cartoons.read(index % len(cartoons))).crop((x, y, x + side, y + side))
            picture.resize((160, 160)).save(path, quality=95)
        else:  # decoders ignore what follows a JPEG, and it makes each file's content its own
            path.write_bytes(Path(folder, f"{index % 1000}.jpg").read_bytes() + rng.bytes(8))
    model, started = readings.model("pacs/photo"), time.process_time()
    result = check(model, folder, reference=readings.data / "real/pacs/photo/train", teacher=teacher)
    result.save(readings.work / "cartoons.html")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return {"images": count, "cpu_seconds": time.process_time() - started, "peak_mib": peak, "result": str(result)}
