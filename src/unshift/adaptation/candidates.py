"""The models among which `adapt` chooses, and how those that learn from labels are made and judged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from unshift.adaptation.distillation import JUDGED_AFTER, DistillationStage
from unshift.adaptation.domains import Domain
from unshift.adaptation.head import refit_head
from unshift.adaptation.network import Network, encode, own_copy
from unshift.modules import placement
from unshift.progress import progress_bar
from unshift.teacher import Labelling
from unshift.training import RunState, seeded

_FOLDS = 5
_MOST_HELD_OUT = 300
_LEAST_GAIN = 0.01
_STUDENT_ALLOWANCE = 0.025  # it is judged before its last rounds, and without the images that it then learns from


class Reading(NamedTuple):
    """What a network makes of each image of a domain, on the CPU."""

    features: Tensor
    logits: Tensor


@dataclass(frozen=True)
class Candidate:
    method: str
    description: str
    network: Network
    answers: Tensor  # for each target image, from a version that had not learnt that image's label; else -1
    reading: Reading | None = None  # of the target, unless it learnt from labels

    def agreement(self, labelling: Labelling, among: Tensor | None = None) -> float:
        judged = self.answers >= 0 if among is None else among
        return (self.answers == labelling.labels)[judged].float().mean().item()


def read(network: Network, domain: Domain, *, progress: bool = False) -> Reading:
    parts = []
    with progress_bar("Running the model", len(domain), show=progress) as advance:
        for batch in domain.batches():
            parts.append([each.cpu() for each in encode(network, batch)])
            advance(len(batch))
    return Reading(*map(torch.cat, zip(*parts, strict=True)))


def unsupervised(method: str, description: str, network: Network, target: Domain, progress: bool) -> Candidate:
    reading = read(network, target, progress=progress)
    return Candidate(method, description, network, network.task.decide(reading.logits), reading)


def best_by_labels(candidates: Sequence[Candidate], labelling: Labelling) -> Candidate:
    """The one that agrees most with the labels. They come simplest first, and a later one must earn its place."""
    best, *others = candidates
    for other in others:
        judged = other.answers >= 0
        # A student is usually better than a new head, so only more than noise on its few images counts against it.
        noise = (other.answers != best.answers)[judged].sum().sqrt().item() / judged.sum().item()
        needed = 0 if judged.all() else -_STUDENT_ALLOWANCE - noise / 2
        if best.reading:  # agreement also comes from sharing the labels' mistakes, so a small gain proves nothing
            needed = max(_LEAST_GAIN, labelling.doubt / 4)
        healthy = all(weight.isfinite().all() for weight in other.network.parameters())
        if healthy and other.agreement(labelling) - best.agreement(labelling, judged) > needed:
            best = other
    return best


def assign_folds(labelling: Labelling) -> Tensor:
    """A fold for each image. Near-duplicates share one, and every class is spread over all."""
    classes = labelling.distinct_labels
    order = torch.randperm(len(classes))
    return (order[classes[order].argsort(stable=True)].argsort() % _FOLDS)[labelling.groups]


def with_head(start: Candidate, labelling: Labelling, rows: Tensor) -> Network:
    """The candidate's encoder, with its head refitted to the labels of these images."""
    assert start.reading is not None
    head = refit_head(start.network, start.reading.features[rows], labelling.targets[rows])
    return Network(start.network.encoder, head.to(placement(start.network)[0]), start.network.task)


def head_candidate(method: str, start: Candidate, labelling: Labelling, folds: Tensor) -> Candidate:
    """Only the head learns, which is cheap enough to judge on every image, by cross-validation."""
    assert start.reading is not None
    answers, task = torch.empty_like(folds), start.network.task
    for fold in folds.unique():
        head = with_head(start, labelling, folds != fold).classifier.cpu()
        answers[folds == fold] = task.decide(task.logits(head(start.reading.features[folds == fold])))
    network = with_head(start, labelling, folds >= 0)
    return Candidate(method, f"{start.description}, with its head refitted to the labels", network, answers)


def held_out_rows(folds: Tensor, groups: Tensor) -> Tensor:
    """The first fold, or as many whole groups of it as are enough."""
    rows = (folds == 0).nonzero().flatten()
    members = groups[rows].unique()
    return rows[torch.isin(groups[rows], members[torch.randperm(len(members))[:_MOST_HELD_OUT]])]


def student_candidate(method: str, stage: DistillationStage, state: RunState, seed: int, progress: bool) -> Candidate:
    """Train the student. It is judged on the held-out images just before it gets to learn from them too."""
    domain, held_out = stage.target.domain, stage.held_out
    answers = torch.full((len(domain),), -1)
    parts = stage.parts | {"answers": answers}
    done = (state.restore(parts) or {"rounds": 0})["rounds"]
    with progress_bar("Training", stage.steps, show=progress) as advance:
        advance(sum(map(len, stage.rounds[:done])))
        for number, steps in enumerate(stage.rounds[done:], done + 1):
            with seeded(seed, 2, number, device=stage.device):
                stage.train(steps, advance)
            if number == JUDGED_AFTER:
                logits = read(stage.network, replace(domain, pixels=domain.pixels[held_out.numpy()])).logits
                answers[held_out] = stage.network.task.decide(logits)
            if state.due or number == len(stage.rounds):
                state.save(parts, {"rounds": number})
    return Candidate(method, "the model, trained on the labels", own_copy(stage.network), answers)
