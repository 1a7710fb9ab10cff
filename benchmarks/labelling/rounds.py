"""A simulated user answers the page's rounds. The guesses are scored on a third of the images that is never asked."""

import time
from dataclasses import replace

import numpy as np
import torch

from benchmarks.replay.cases import Case
from benchmarks.subjects import COLLECTIONS
from unshift.evidence.domain import Readout
from unshift.evidence.evidence import Evidence, Labels
from unshift.evidence.scan import MOST_IMAGES
from unshift.labelling.rounds import ROUND, Standing

SPECIALIST_PAIRS = [f"{name}/{one}:{other}" for name, (one, other) in list(COLLECTIONS.items())[:5]]
ROUNDS, SEEDS = 4, 4
USERS = {"the page": (True, 0.0), "random labels": (False, 0.0), "the page, one in ten wrong": (True, 0.1)}


def as_on_the_page(evidence: Evidence) -> Evidence:
    return replace(evidence, names=None, embeddings=evidence.embeddings[:1])


def curve(case: Case, on_page: bool, wrong: float, seed: int) -> list[float]:
    """The accuracy before any label and after each round, and whether the last range holds the model's."""
    rng, count, classes = np.random.default_rng(seed), len(case.truth), case.alone.classes
    scored, free = np.split(rng.permutation(count), [count // 3])
    slips = (rng.random(count) < wrong) * rng.integers(1, classes, count)
    said, blank = (case.truth + torch.from_numpy(slips)) % classes, torch.zeros(count, dtype=torch.bool)
    evidence = as_on_the_page(case.with_source)
    # The telling images are never among the learnt ones.
    hidden = replace(evidence, learnt=torch.from_numpy(np.isin(range(count), scored)))
    rows, standing = [], Standing.of(hidden, Labels(), blank)
    shares = [(evidence.logits.argmax(1) == case.truth)[scored].float().mean().item()]
    for _ in range(ROUNDS):
        asked = [each.row for each in standing.next_round(scored.tolist(), seed)] if on_page else free[len(rows) :]
        rows += list(asked[:ROUND])
        standing = Standing.of(hidden, Labels(torch.tensor(rows), said[rows]), blank)
        shares.append((standing.guesses == case.truth)[scored].float().mean().item())
    estimate = Standing.of(evidence, standing.labels, blank).accuracy(count)
    truth = (evidence.logits.argmax(1) == case.truth).float().mean().item()
    return [*shares, estimate.low <= truth <= estimate.high]


def print_curves(cases: list[Case]) -> None:
    own = {case.subject.pair: case for case in cases if case.subject[::2] == ("fine-tuned", "whole")}
    print("User | Pair | Plain", *(ROUND * each for each in range(1, ROUNDS + 1)), "Range holds", sep=" | ")
    for user, manner in USERS.items():
        curves = {
            pair: 100 * np.mean([curve(own[pair], *manner, seed) for seed in range(SEEDS)], 0)
            for pair in SPECIALIST_PAIRS
        }
        for pair, values in (curves | {"mean": np.mean(list(curves.values()), 0)}).items():
            print(user, pair, *(f"{each:.1f}" for each in values), sep=" | ")


def print_time(cases: list[Case]) -> None:
    """Of a folder of any size, the page holds `MOST_IMAGES`. These are one scan's, repeated with noise."""
    case = next(case for case in cases if case.subject == ("fine-tuned", "hand_signs/ankara:massey", "whole"))
    evidence, rows = as_on_the_page(case.with_source), torch.arange(MOST_IMAGES) % len(case.truth)

    def more(values: torch.Tensor) -> torch.Tensor:
        return values[rows] + values.std(0) * torch.randn_like(values[rows])

    models = {name: Readout(*map(more, each)) for name, each in evidence.models.items()}
    arrays = {"thumbnails": more(evidence.thumbnails), "embeddings": [more(evidence.embeddings[0])]}
    evidence, asked = replace(evidence, models=models, learnt=evidence.learnt[rows], **arrays), []
    for _ in range(8):
        started, labels = time.process_time(), torch.tensor(asked, dtype=torch.int64)
        # A copy, as with outliers or new classes, has to build its graph again.
        standing = Standing.of(replace(evidence), Labels(labels, case.truth[rows][labels]), evidence.learnt)
        asked += [each.row for each in standing.next_round()]
        standing.accuracy(5000)
        print(f"A round after {len(labels)} labels: {time.process_time() - started:.2f} s of CPU")
