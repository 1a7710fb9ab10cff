"""What `adapt` would do in each case, and how that turns out. Its pseudo-labels stand in for a student."""

from collections.abc import Iterator
from itertools import groupby
from statistics import mean, median
from typing import NamedTuple

import torch

from benchmarks.replay.cases import Case
from unshift.evidence.accuracy import Accuracy, Folder, estimate_accuracy
from unshift.evidence.asking import most_telling
from unshift.evidence.belief import Belief, believe
from unshift.evidence.choice import Plan, make_plan
from unshift.evidence.evidence import POOLED, Labels
from unshift.evidence.rules import Rules

LABELS = 30
GIVEN = ALONE, SOURCE, LABELLED = "the target alone", "the source too", f"{LABELS} labels in two rounds"


class Run(NamedTuple):
    given: str
    case: Case
    plan: Plan
    plain: float
    result: float
    estimate: Accuracy | None  # of the plain model


def replay(case: Case, rules: Rules) -> Iterator[Run]:
    def run(given: str, belief: Belief, drifted: bool | None) -> Run:
        evidence, plan, labelled = belief.evidence, make_plan(belief, drifted, rules), len(belief.labels.rows)
        learnt = belief.guesses  # as for a new image, no image's own label counts
        scores = {Plan.POOL: evidence.models[POOLED].logits, Plan.LEARN: learnt, Plan.LEARN_FROM_SOURCE: learnt}
        plain, result = (
            (each.argmax(1) == case.truth).float() for each in (evidence.logits, scores.get(plan, evidence.logits))
        )
        estimate = estimate_accuracy(
            belief, evidence.logits.argmax(1), Folder(labelled, len(evidence) - labelled), rules
        )
        # The labelled images were chosen for being hard, so the gain is that on the others.
        gain = (result - plain)[~belief.labelled].mean().item() if not belief.labelled.all() else 0.0
        return Run(given, case, plan, plain.mean().item(), plain.mean().item() + gain, estimate)

    belief = believe(case.alone, None, rules)
    yield run(ALONE, belief, None)
    yield run(SOURCE, believe(case.with_source, None, rules), case.drifted)
    if (case.subject.folder == "whole" and case.twist in ("", "swapped")) or case.subject.folder == "skewed":
        rows: list[int] = []
        for _ in range(2):
            rows += most_telling(belief, LABELS // 2)
            belief = believe(case.alone, Labels(torch.tensor(rows), case.truth[rows]), rules)
        yield run(LABELLED, belief, None)


def print_tables(runs: list[Run]) -> None:
    print("Given | Cases | How many | Plain | Result | Within 2 points | Within 5 | Worst")
    for given in GIVEN:
        own = sorted((run for run in runs if run.given == given), key=lambda run: run.case.group)
        for group, some in [
            *((name, list(each)) for name, each in groupby(own, lambda run: run.case.group)),
            ("all", own),
        ]:
            gains = [100 * (run.result - run.plain) for run in some]
            means = (f"{100 * mean(getattr(run, name) for run in some):.1f}" for name in ("plain", "result"))
            shares = (f"{mean(gain >= -most for gain in gains):.0%}" for most in (2, 5))
            print(given, group, len(some), *means, *shares, f"{min(gains):+.0f}", sep=" | ")

    print("\nGiven | Without a number | Range holds the truth | Median error | Median width")
    for given in GIVEN:
        own = [run for run in runs if run.given == given]
        some = [run for run in own if run.estimate]
        held = mean(run.estimate.low - 1e-6 <= run.plain <= run.estimate.high + 1e-6 for run in some)
        error = median(100 * abs(run.estimate.estimate - run.plain) for run in some)
        width = median(100 * (run.estimate.high - run.estimate.low) for run in some)
        print(given, f"{1 - len(some) / len(own):.0%}", f"{held:.0%}", f"{error:.1f}", f"{width:.0f}", sep=" | ")
