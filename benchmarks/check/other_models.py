"""The verdict from an ONNX file, and from a detector. Neither uses saved scans."""

import tempfile
from pathlib import Path

import numpy as np

import unshift
from benchmarks.check.trials import Outcomes
from benchmarks.replay.scans import FOLDERS, SUBJECTS, folder_rows
from benchmarks.subjects import domains_of, open_domain, source_model
from unshift.data.sampling import even_sample
from unshift.data.sources import open_images
from unshift.drift.comparison import Baseline
from unshift.errors import warn_of_skip
from unshift.evidence.scan import Scanner

DETR = "facebook/detr-resnet-50"


def onnx(data: Path, models: Path, only: list[str]) -> Outcomes:
    """On the replay's cases whose kind of model and pair hold one of these texts."""
    pairs = dict.fromkeys((each.kind, each.pair) for each in SUBJECTS)
    scanners = {}
    for kind, pair in (each for each in pairs if any(text in " ".join(each) for text in only)):
        one, other = domains_of(pair)
        if (kind, one) not in scanners:
            with tempfile.TemporaryDirectory() as folder:
                unshift.export_onnx(model := source_model(kind, one, data, models), path := Path(folder, "model.onnx"))
                scanners = {(kind, one): [Scanner(each, warn_of_skip) for each in (model, unshift.load(path))]}
        source, target, step = open_domain(data, one), open_domain(data, other), 2 if one == other else 1
        rows = np.arange(0, len(source), step)
        rows, among = rows[even_sample(len(rows), 120, source.labels[rows])], np.arange(step - 1, len(target), step)
        baselines = [Baseline.of(each.read(source, rows), each.model.task) for each in scanners[kind, one]]
        for folder in FOLDERS if kind != "head" else ["whole"]:
            rng = np.random.default_rng(list(f"{kind}{pair}{folder}".encode()))
            rows = folder_rows(folder, target.labels, among, rng)
            own, exported = (
                baseline.compare(scanner.read(target, rows), scanner.model.task).verdict
                for scanner, baseline in zip(scanners[kind, one], baselines, strict=True)
            )
            yield kind, {"drift in PyTorch": bool(own), "the same verdict from ONNX": own == exported}


def detector(data: Path, rng: np.random.Generator) -> Outcomes:
    """Random halves of 80 COCO images against each other, and against 30 in fog, at 256x256."""
    scanner = Scanner(unshift.load(DETR, size=256), warn_of_skip)
    folders = (
        (open_images(data / "detection" / name / "images"), count) for name, count in (("coco", 80), ("fog", 30))
    )
    coco, fog = (scanner.read(images, images.sample(count)) for images, count in folders)
    for _ in range(20):
        one, other = (coco[rows] for rows in np.split(rng.permutation(len(coco)), 2))
        baseline = Baseline.of(one, scanner.model.task)
        for kind, scan in (("the other half", other), ("fog", fog)):
            found = baseline.compare(scan, scanner.model.task)
            yield kind, {"drift": found.drifted, "by its features": found.passes("features")}
