"""The trials. Each gives a list of records, and runs the product's own functions on cached readings."""

import resource
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.check.readings import Readings
from benchmarks.check.rivals import atc, plain_mmd
from unshift.drift import check
from unshift.drift.assessment import assess
from unshift.drift.changes import describe_changes
from unshift.drift.comparison import Baseline
from unshift.drift.estimate import with_labels
from unshift.drift.fixes import find_fix
from unshift.drift.reading import Reader
from unshift.drift.reference import Reference
from unshift.drift.to_label import most_telling, teachers_doubts
from unshift.errors import warn_of_skip
from unshift.models.task import Task
from unshift.teacher.names import describe_classes

TASK = Task()
DRAWS = 10
LABELS = 20


def accuracy(reading, labels) -> float:
    return (reading.logits.argmax(1) == labels).float().mean().item()


def verdict(baseline, reading) -> dict:
    found = baseline.compare(reading, TASK)
    return {
        "drifted": found.drifted,
        "mix": found.passes("class_mix"),
        "words": describe_changes(reading, baseline, found, TASK).words,
        "mmd": plain_mmd(baseline.reading.features, reading.features),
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
    reader = Reader(readings.model(source), warn_of_skip)
    fix = find_fix(reader, images, reading, baseline, found) if found.drifted else None
    return [{"drifted": found.drifted, "fix": fix and fix.name}]


def estimates(readings: Readings, source: str, target: str, shift: str) -> list[dict]:
    """Without labels; then with those that `to_label` asks for, and with as many drawn at random."""
    baseline, (reading, labels) = Baseline.of(readings.source(source)[1], TASK), readings.target(source, target, shift)
    images = readings.images(target, readings.split, shift).subset(reading.indices.tolist())
    reading, rng = replace(reading, indices=torch.arange(len(reading))), np.random.default_rng(0)
    examples = readings.images(source, "train").subset(baseline.reading.indices.tolist())
    found = assess(
        readings.reader,
        images,
        reading,
        {},
        reference=Reference(None, baseline, examples),
        drifted=baseline.compare(reading, TASK).drifted,
        teacher=readings.teacher,
        texts=describe_classes(images.classes),
    )
    shown, opinion, truth = found.reading, found.opinion, accuracy(reading, labels)
    held_out, held_out_labels = readings.target(source, source)
    rivals = {
        "confidence": TASK.confidence(reading.logits).mean().item(),
        "atc": atc(held_out.logits, held_out_labels, reading.logits),
    }
    records = [{"labels": "none", "truth": truth, "grounded": bool(opinion.labelling.used)} | rivals]
    records[0] |= found.accuracy._asdict()

    groups = baseline.groups(shown)
    chosen = most_telling(opinion.vectors, teachers_doubts(opinion, shown.logits.argmax(1)), [], LABELS)
    at_random = [("random", rng.permutation(len(shown))[:LABELS].tolist()) for _ in range(DRAWS)]
    for name, rows in [("chosen", chosen), *at_random]:
        known, counts = (
            {row: int(labels[row]) for row in rows},
            {"labelled": LABELS, "unlabelled": len(labels) - LABELS},
        )
        narrowed = with_labels(shown, TASK, known, groups, opinion=opinion, before=found.accuracy, **counts)
        records.append({"labels": name, "truth": truth} | narrowed._asdict())
    return records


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
