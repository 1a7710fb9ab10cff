"""From the saved scans to `Evidence` with its truth, and the awkward cases that follow from them."""

from dataclasses import dataclass, replace
from functools import cache
from operator import itemgetter
from pathlib import Path

import torch

from benchmarks.replay.scans import SUBJECTS, Subject, teacher_path
from benchmarks.subjects import domains_of
from unshift.evidence.domain import Readout
from unshift.evidence.evidence import EARLY, PLAIN, POOLED, Evidence, Examples
from unshift.evidence.graph import join
from unshift.evidence.naming import carried_embeddings, probe_source
from unshift.evidence.opinions import misfit


@dataclass(frozen=True)
class Case:
    subject: Subject
    twist: str  # "", "frames", or what is done to the class names: "codes", "reversed" or "swapped"
    alone: Evidence
    with_source: Evidence
    drifted: bool
    truth: torch.Tensor

    @property
    def collection(self) -> str:
        return self.subject.pair.partition("/")[0]

    @property
    def group(self) -> str:
        shifted = len(set(domains_of(self.subject.pair))) > 1
        twist = "wrong names" if self.twist in ("reversed", "swapped") else self.twist
        return (
            "no shift"
            if not shifted
            else twist or ("shifted" if self.subject.folder == "whole" else "shifted, other mix")
        )


def load_cases(work: Path) -> list[Case]:
    cases = []
    for subject in (each for each in SUBJECTS if each.path(work).exists()):
        cases.append(case := _case(subject, "", work))
        if subject.folder == "whole":
            twists = ["codes", "reversed", "swapped"] * (case.alone.names is not None)
            cases += [_case(subject, twist, work) for twist in twists + ["frames"] * (subject.kind == "fine-tuned")]
    return cases


_load = cache(lambda path: torch.load(path, weights_only=True))


def _case(subject: Subject, twist: str, work: Path) -> Case:
    found, (one, other) = _load(subject.path(work)), domains_of(subject.pair)
    source, target = _load(teacher_path(one, work)), _load(teacher_path(other, work))
    generator, classes = torch.Generator().manual_seed(0), found["plain"][1].shape[1]
    rows = torch.arange(len(found["rows"]))
    if twist == "frames":  # 50 scenes, each four times
        rows = torch.randperm(len(rows), generator=generator)[:50].repeat_interleave(4)

    order, pair = torch.arange(classes), torch.randperm(classes, generator=generator)[:2]
    order = {"reversed": order.flip(0), "swapped": order.index_put((pair,), pair.flip(0))}.get(twist, order)
    named = target["names"] is not None and twist != "codes"
    embeddings = [each[found["rows"][rows]] for each in target["embeddings"]]
    models = {
        name: Readout(*(each[rows] for each in found[key]))
        for name, key in ((PLAIN, "plain"), (EARLY, "early"), (POOLED, "pooled"))
    }
    names = None
    if named:  # the slow encoder sees only some
        whole = embeddings[1], target["names"][found["rows"][rows]][:, order]
        embeddings[1], names = carried_embeddings(
            lambda asked: [each[asked] for each in whole], itemgetter(1), join(embeddings[:1])
        )
    learnt = torch.zeros(len(rows), dtype=torch.bool)
    alone = Evidence(models, found["thumbnails"][rows], learnt, embeddings[: 1 + named], names, moves=found["moves"])

    taught = slice(None, None, 2 if one == other else 1)
    probe = source["probe"][0], order.argsort()[source["probe"][1]]
    if source["names"] is not None:  # as many as `adapt` would ask about
        probe = probe_source(lambda probed: source["names"][probed][:, order], source["truth"], classes)
    examples = Examples(source["truth"][taught], source["embeddings"][0][taught], probe)
    with_source = replace(alone, source=examples)
    if misfit(*probe, classes):
        with_source = replace(with_source, names=None, embeddings=embeddings[:1])
    return Case(subject, twist, alone, with_source, found["drifted"], found["truth"][rows])
