"""Folders with 15% junk: images of the other collections, and for a whole `adapt` blank frames too."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks.replay.cases import Case
from benchmarks.replay.scans import teacher_path
from benchmarks.subjects import COLLECTIONS, domains_of, open_domain, source_model
from unshift.adaptation import adapt
from unshift.errors import warn_of_skip
from unshift.evidence.domain import Readout
from unshift.evidence.evidence import PLAIN, Evidence, Labels
from unshift.evidence.outliers import find_outliers
from unshift.evidence.rules import RULES, Rules
from unshift.evidence.scan import Scan, Scanner
from unshift.teacher import DEFAULT_TEACHER, load_teacher
from unshift.teacher.names import describe_classes

SHARE, LABELS = 0.15, 48
DOMAINS = [f"{name}/{site}" for name, sites in COLLECTIONS.items() for site in sites]
GRID = [replace(RULES, outlier_likeness=a, sure_likeness=b) for a, b in product((0.5, 0.55, 0.6), (0.35, 0.4, 0.45))]


def junk_count(real: int) -> int:
    return round(real * SHARE / (1 - SHARE))


def found(evidence: Evidence, rules: Rules = RULES) -> torch.Tensor:
    return find_outliers(evidence, Labels(), torch.zeros(len(evidence), dtype=torch.bool), rules).float()


def with_junk(cases: list[Case], data: Path, work: Path) -> list[tuple[Case, Evidence]]:
    """Where the names count, junk is of the domains whose embeddings by the encoder that reads them were saved."""
    saved = {each: torch.load(teacher_path(each, work), weights_only=True)["embeddings"] for each in DOMAINS}
    images = {each: open_domain(data, each) for each in DOMAINS}
    reader, rng, spoilt = load_teacher(DEFAULT_TEACHER[0], torch.device("cpu")), np.random.default_rng(0), []
    for case in cases:
        (one, other), encoders = domains_of(case.subject.pair), len(case.alone.embeddings)
        others = [each for each in DOMAINS if not each.startswith(case.collection) and len(saved[each]) >= encoders]
        counts = rng.multinomial(junk_count(len(case.truth)), [1 / len(others)] * len(others))
        drawn = {each: rng.permutation(len(images[each]))[:n] for each, n in zip(others, counts, strict=True) if n}
        scanner = Scanner(source_model(case.subject.kind, one, data, work), warn_of_skip)
        scan = Scan.joined([scanner.read(images[each], rows) for each, rows in drawn.items()])
        embeddings = [
            torch.cat([own, *(saved[each][at][rows] for each, rows in drawn.items())])
            for at, own in enumerate(case.alone.embeddings)
        ]
        names = reader.zero_shot(embeddings[1:], describe_classes(images[other].classes)) if encoders > 1 else None
        plain = Readout(*map(torch.cat, zip(case.alone.models[PLAIN], (scan.features, scan.logits), strict=True)))
        thumbnails = torch.cat([case.alone.thumbnails, scan.thumbnails])
        for given in (case.alone, case.with_source):
            learnt, own = torch.zeros(len(thumbnails), dtype=torch.bool), None if given.names is None else names
            spoilt.append((case, Evidence({PLAIN: plain}, thumbnails, learnt, embeddings, own, source=given.source)))
    return spoilt


def print_detection(cases: list[Case], data: Path, work: Path) -> None:
    """Each collection is scored with the thresholds that find most in the others, at under 5% of real images in any."""
    clean = [found(each) for case in cases for each in (case.alone, case.with_source)]
    print(f"Without junk, outliers are found in {sum(bool(each.any()) for each in clean)} of {len(clean)} cases.")
    nameless = [found(replace(case.alone, names=None)) for case in cases if case.alone.names is not None]
    print(f"With codes for names and no source, in {sum(bool(each.any()) for each in nameless)} of {len(nameless)}.")

    whole = [case for case in cases if case.subject[::2] == ("fine-tuned", "whole") and case.group == "shifted"]
    spoilt = with_junk(whole, data, work)
    shares = {
        rules: [
            (case.collection, *(part.mean().item() for part in found(each, rules).tensor_split([len(case.truth)])))
            for case, each in spoilt
        ]
        for rules in GRID
    }

    def merit(rules: Rules, scored: str) -> tuple[bool, float]:
        others = [each for each in shares[rules] if each[0] != scored]
        return max(real for _, real, _ in others) <= 0.05, mean(junk for *_, junk in others)

    print("Collection | Thresholds | Junk found | Most real images lost | The same two, as shipped")
    for name in COLLECTIONS:
        best, cells = max(GRID, key=lambda rules: merit(rules, name)), []
        for rules in (best, RULES):
            _, real, junk = zip(*(each for each in shares[rules] if each[0] == name), strict=True)
            cells += [f"{mean(junk):.0%}", f"{max(real):.1%}"]
        print(name, f"{best.outlier_likeness}, {best.sure_likeness}", *cells, sep=" | ")


def print_adapted(kind: str, pairs: list[str], data: Path, work: Path) -> None:
    """With the source and random labels of real images. A third of the target, and other junk, are only scored."""
    print(
        "Pair | Junk found | Real images lost | Accuracy: plain, without junk, with | Its confidence | AUROC: the same"
    )
    for pair in pairs:
        (one, other), rng = domains_of(pair), np.random.default_rng(0)
        model, target = source_model(kind, one, data, work), open_domain(data, other)
        scored, rows = np.split(rng.permutation(len(target)), [len(target) // 3])
        real, tested = ([target.root / target.files[row] for row in each] for each in (rows, scored))
        others = [open_domain(data, each) for each in DOMAINS if not each.startswith(pair.partition("/")[0])]
        files, count = [each.root / file for each in others for file in each.files], junk_count(len(real))
        seen, unseen = (
            [files[at] for at in some[count // 5 :]]
            + [Image.new("L", (160, 160), int(at % 256)) for at in some[: count // 5]]
            for some in rng.permutation(len(files))[: 2 * count].reshape(2, -1)
        )
        results = []
        for images in (real, real + seen):
            labels = [target.classes[each] for each in target.labels[rows[:LABELS]]] + [None] * (len(images) - LABELS)
            options = {"source": open_domain(data, one), "target_labels": labels, "teacher": DEFAULT_TEACHER[1]}
            results.append(adapt(model, images, **options))
        lost = sum(f"{other}/" in file for file in results[1].outliers)
        accuracies, areas = [], []
        for each in (model, *(result.model for result in results)):
            with torch.no_grad():
                logits = each.logits(each.preprocess(tested + unseen))
            confidence = each.task.confidence(logits)
            accuracies.append(f"{np.mean(logits[: len(tested)].argmax(1).numpy() == target.labels[scored]):.1%}")
            areas.append(f"{roc_auc_score(np.arange(len(logits)) < len(tested), confidence):.2f}")
        cells = f"{(len(results[1].outliers) - lost) / count:.0%}", f"{lost / len(real):.1%}", ", ".join(accuracies)
        print(pair, *cells, f"{confidence[: len(tested)].mean():.1%}", ", ".join(areas), sep=" | ", flush=True)
