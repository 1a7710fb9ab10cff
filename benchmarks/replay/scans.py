"""Making the scans that are replayed. They are of train/ alone, and each is made once and kept with its truth."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.subjects import COLLECTIONS, PAIRS, domains_of, open_domain, source_model
from unshift.data.sampling import even_sample
from unshift.drift.comparison import Baseline
from unshift.errors import warn_of_skip
from unshift.evidence.batch_norm import early_layers_of, pool_batch_norm, statistics_moves
from unshift.evidence.domain import read_domain
from unshift.evidence.opinions import unsure
from unshift.evidence.scan import Scanner
from unshift.models.network import own_copy
from unshift.teacher import Teacher
from unshift.teacher.names import describe_classes
from unshift.training import seeded

FOLDERS = {"whole": 200, "absent": 100, "skewed": 100, "one class": 60}  # and the most images of each
UNSHIFTED = [f"{name}/{sites[0]}:{sites[0]}" for name, sites in COLLECTIONS.items()]
CNN_PAIRS = ["steel/neu:xsdd", "blood/bccd:jiangxi", "hand_signs/ankara:massey", "sonar/turntable:watertank"]
CNN_PAIRS += ["steel/neu:neu", "blood/bccd:bccd"]


class Subject(NamedTuple):
    kind: str  # as `source_model` takes it
    pair: str
    folder: str

    def path(self, work: Path) -> Path:
        return work / "scans" / ("-".join(self).replace("/", "-").replace(":", "-").replace(" ", "-") + ".pt")


SUBJECTS = [
    *(Subject("fine-tuned", pair, folder) for pair in PAIRS + UNSHIFTED for folder in FOLDERS),
    *(Subject("cnn", pair, folder) for pair in CNN_PAIRS for folder in FOLDERS),
    *(Subject("head", pair, "whole") for pair in PAIRS),
]


def folder_rows(folder: str, labels: np.ndarray, among: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Every class; half of them; one and a quarter of a second; or one."""
    order = rng.permutation(labels.max() + 1)
    shares = {"whole": [1] * len(order), "absent": [1] * ((len(order) + 1) // 2), "skewed": [1, 0.25], "one class": [1]}
    members = [rng.permutation(among[labels[among] == label]) for label in order]
    if folder == "skewed" and len(members[1]) > len(members[0]):
        members[1] = members[1][: len(members[0])]
    rows = np.concatenate(
        [each[: int(share * len(each))] for each, share in zip(members, shares[folder], strict=False)]
    )
    return np.sort(rng.permutation(rows)[: FOLDERS[folder]])


@torch.no_grad()
def scan_model(subject: Subject, data: Path, work: Path) -> None:
    scanner, source, target, scan, among = _scanned_pair(subject.kind, subject.pair, data, work)
    rng = np.random.default_rng(list("".join(subject).encode()))
    rows = folder_rows(subject.folder, target.images.labels, among, rng)
    if unread := sorted(set(rows.tolist()) - set(scan)):
        read = scanner.read(target.images, unread)
        scan |= {row: read[at : at + 1] for at, row in enumerate(unread)}
    own, plain = source.joined([scan[row] for row in rows]), own_copy(scanner.network)
    with seeded(0):
        pooled = pool_batch_norm(plain, target[rows])
    comparison = Baseline.of(source, scanner.model.task).compare(own, scanner.model.task)
    found = {
        "rows": torch.from_numpy(rows),
        "truth": torch.from_numpy(target.images.labels[rows]),
        "thumbnails": own.thumbnails,
        "plain": (own.features, own.logits),
        "early": tuple(target[rows].read(early_layers_of(pooled, plain))),
        "pooled": tuple(target[rows].read(pooled)),
        "moves": statistics_moves(pooled, plain),
        "drifted": comparison.drifted,
    }
    subject.path(work).parent.mkdir(exist_ok=True)
    torch.save(found, subject.path(work))


@cache
def _scanned_source(kind: str, domain: str, half: bool, data: Path, work: Path):
    with torch.enable_grad():
        scanner, images = Scanner(source_model(kind, domain, data, work), warn_of_skip), open_domain(data, domain)
    rows = np.arange(0, len(images), 2) if half else np.arange(len(images))
    rows = rows[even_sample(len(rows), 120, images.labels[rows])]
    return scanner, scanner.read(images, rows)


@cache
def _scanned_pair(kind: str, pair: str, data: Path, work: Path):
    """Without a shift, the source has every second image, and the target the others."""
    one, other = domains_of(pair)
    scanner, source = _scanned_source(kind, one, one == other, data, work)
    target = replace(read_domain(open_domain(data, other), scanner.model.preprocessing), layout=torch.channels_last)
    among = np.arange(1, len(target), 2) if one == other else np.arange(len(target))
    return scanner, source, target, {}, among


def teacher_path(domain: str, work: Path) -> Path:
    return work / "scans" / f"teacher-{domain.replace('/', '-')}.pt"


@torch.no_grad()
def scan_teacher(domain: str, teacher: Teacher, data: Path, work: Path) -> None:
    """As in `adapt`, the slow encoder sees all of a domain only if it may know the classes."""
    images, readers, others = open_domain(data, domain), teacher.only(reads_text=True), teacher.only(reads_text=False)
    texts, probed = describe_classes(images.classes), np.sort(np.random.default_rng(0).permutation(len(images))[:32])
    probe = readers.zero_shot(readers.embed(images.subset(probed), side=160), texts)
    read = [] if unsure(probe) else readers.embed(images, side=160)
    found = {
        "embeddings": [*others.embed(images, side=160), *read],
        "truth": torch.from_numpy(images.labels),
        "probe": (torch.from_numpy(images.labels[probed]), probe.argmax(1)),
        "names": readers.zero_shot(read, texts) if read else None,
    }
    torch.save(found, teacher_path(domain, work))
