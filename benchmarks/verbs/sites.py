"""`adapt` and `check` on a real pair of sites, beside a release and DataEval. The teacher's cache is cold."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import unshift
from benchmarks.subjects import domains_of, open_domain, source_model
from benchmarks.verbs.bench import Bench, print_contest, print_contest_heading
from benchmarks.verbs.inputs import PHOTO, Folder
from benchmarks.verbs.processes import Run, Version, rival, side_by_side
from unshift.data.imageset import ImageSet
from unshift.models.weights import WEIGHTS

CARTOONS, SONAR = "pacs/photo:cartoon", "sonar/turntable:watertank"
_READ_BY_THE_RELEASE = replace(WEIGHTS, version=2)


class Pair(NamedTuple):
    name: str
    weights: Path
    source: Path
    target: Path
    test: ImageSet

    def top1(self, weights: Path) -> str:
        answers = [row["class_index"] for row in unshift.predict(unshift.load(weights), self.test)]
        return f"{100 * np.mean(self.test.labels == answers):.1f}"


def adapt(bench: Bench, usual: str, kind: str, *, with_source: bool) -> None:
    pair, versions = _pair(bench, usual, kind), _versions(bench)

    def run(version: Version) -> Run:
        for earlier in version.folder.glob("adapted.*"):
            earlier.unlink()
        folders = [pair.source] * with_source + [pair.target]
        output = version.folder / "adapted.safetensors"
        return version.command("adapt", *folders, "--model", pair.weights, "-o", output, "--json", *bench.flags)

    timed = side_by_side({name: partial(run, version) for name, version in versions.items()}, bench.rounds or 1)
    notes = [f"Top-1 on test/: plain {pair.top1(pair.weights)}"]
    for name, version in versions.items():
        method = json.loads(timed[name].stdout)["method"]
        notes.append(f"{name} {pair.top1(version.folder / 'adapted.safetensors')} ({method})")
    print_contest_heading()
    job = f"`adapt` {'with' if with_source else 'without'} a source, {pair.name}"
    print_contest(job, "The release", *timed.values(), ", ".join(notes))


def check_with_teacher(bench: Bench) -> None:
    pair = _pair(bench, CARTOONS, "head")
    runs = {name: partial(_check, version, pair, *bench.flags) for name, version in _versions(bench).items()}
    timed = side_by_side(runs, bench.rounds or 1)
    notes = [f"Top-1 on test/ is {pair.top1(pair.weights)}"]
    for name, run in timed.items():
        said = json.loads(run.stdout)
        notes.append(f"{name}: drifted {said['drifted']}, accuracy {json.dumps(said['accuracy'])}")
    print_contest_heading()
    print_contest(f"`check` with the teacher, {pair.name}", "The release", *timed.values(), "; ".join(notes))


def check_without_teacher(bench: Bench) -> None:
    pair = _pair(bench, CARTOONS, "head")
    _compile_kernels(bench, bench.current)
    runs = {
        "theirs": partial(rival, "dataeval_mmd", pair.weights, pair.source, pair.target),
        "ours": partial(_check, bench.current, pair, "--teacher", "none", *bench.flags),
    }
    theirs, ours = side_by_side(runs, bench.rounds or 3).values()
    notes = f"Drifted: DataEval {theirs.stdout.split()[-1]}, ours {json.loads(ours.stdout)['drifted']}"
    print_contest_heading()
    print_contest(f"`check` without the teacher, {pair.name}", "DataEval's MMD", theirs, ours, notes)


def _check(version: Version, pair: Pair, *flags: str) -> Run:
    return version.command("check", pair.target, "--model", pair.weights, "--reference", pair.source, "--json", *flags)


def _pair(bench: Bench, usual: str, kind: str) -> Pair:
    name, data = bench.pair or usual, bench.needed("data")
    (source, target), weights = domains_of(name), bench.scratch / "source.safetensors"
    source_model(bench.kind or kind, source, data, bench.work).save(weights)
    _READ_BY_THE_RELEASE.write(weights, *WEIGHTS.read(weights))

    def linked(domain: str) -> tuple[Path, int]:
        whole = open_domain(data, domain)
        images = whole.spread(bench.count(len(whole)))
        folder = bench.scratch / f"{domain}-{len(images)}"
        for file in images.files:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).unlink(missing_ok=True)
            (folder / file).symlink_to(images.root / file)
        return folder, len(images)

    (old, _), (new, count), test = linked(source), linked(target), open_domain(data, target, "test")
    return Pair(f"{name}, {count} images", weights, old, new, test.spread(bench.count(len(test))))


def _versions(bench: Bench) -> dict[str, Version]:
    versions = {"the release": bench.released, "ours": bench.current}
    for version in versions.values():
        _compile_kernels(bench, version)
    return versions


def _compile_kernels(bench: Bench, version: Version) -> None:
    """That is paid once after installing, and not for each folder."""
    version.command("predict", Folder(17, PHOTO, 2).path(bench.scratch), "--model", "timm/resnet18.a1_in1k", "--force")
