"""Each class in turn is taken from the model's outputs, the names and the source."""

from collections import defaultdict
from dataclasses import replace
from statistics import mean

import torch

from benchmarks.labelling.rounds import as_on_the_page
from benchmarks.replay.cases import Case
from unshift.evidence.domain import Readout
from unshift.evidence.evidence import Evidence, Examples, Labels
from unshift.evidence.unknown_group import unknown_group
from unshift.labelling.rounds import Standing

LABELS = 5


def without(case: Case, evidence: Evidence, lost: int) -> tuple[Evidence, torch.Tensor]:
    """The evidence, and the truth with that class last."""
    others = [each for each in range(evidence.classes) if each != lost]
    places, source = torch.tensor([*others, lost]).argsort(), evidence.source
    if source is not None:
        source = Examples(places[source.classes[source.classes != lost]], source.embeddings[source.classes != lost])
    models = {name: Readout(features, logits[:, others]) for name, (features, logits) in evidence.models.items()}
    names = None if evidence.names is None else evidence.names[:, others]
    return replace(evidence, models=models, names=names, source=source), places[case.truth]


def with_several_classes(cases: list[Case]) -> list[Case]:
    """Of frozen stock encoders, whose features owe nothing to the lost class."""
    return [case for case in cases if case.subject.kind == "head" and case.alone.classes > 2]


def print_recall(cases: list[Case]) -> None:
    print(f"Pair | Recall of the new class, from {LABELS} random labels of each | Precision")
    for case in with_several_classes(cases):
        recalls, precisions = [], []
        for lost in range(case.alone.classes):
            evidence, truth = without(case, as_on_the_page(case.with_source), lost)
            order = torch.randperm(len(truth), generator=torch.Generator().manual_seed(lost))
            rows = torch.cat([order[truth[order] == each][:LABELS] for each in truth.unique()])
            guesses = Standing.of(evidence, Labels(rows, truth[rows]), evidence.learnt).guesses
            said, has = ((each == evidence.classes)[order[~torch.isin(order, rows)]] for each in (guesses, truth))
            if has.any():
                recalls.append(said[has].float().mean().item())
                precisions.append(((said & has).sum() / said.sum().clamp_min(1)).item())
        print(case.subject.pair, f"{mean(recalls):.0%}", f"{mean(precisions):.0%}", sep=" | ")


def print_groups(cases: list[Case]) -> None:
    shown = defaultdict(list)
    for case in with_several_classes(cases):
        for lost in range(case.alone.classes):
            evidence, truth = without(case, case.with_source, lost)
            group = unknown_group(evidence, Labels(), evidence.learnt)
            shown[case.collection].append(bool((truth[group] == evidence.classes).float().mean() > 0.7))
    print("Shown as a group:", ", ".join(f"{name} {mean(each):.0%}" for name, each in shown.items()))
    whole = [each for case in cases for each in (case.alone, case.with_source) if case.subject.kind == "fine-tuned"]
    false = sum(bool(unknown_group(each, Labels(), each.learnt).any()) for each in whole)
    print(f"With no class lost, a group is shown in {false} of {len(whole)} cases.")
