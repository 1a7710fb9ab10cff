"""The images most worth labelling next."""

import torch

from unshift.evidence.belief import Belief
from unshift.evidence.evidence import LABELS

_LEAST_WEIGHT = 0.01


def most_telling(belief: Belief, count: int) -> list[int]:
    """Rows that each stand for many others, by greedy facility location. After the first labels, doubt counts too."""
    evidence = belief.evidence
    vectors, doubts = evidence.smoothed, 1 - belief.probabilities.amax(1)
    weights = doubts**2 + _LEAST_WEIGHT if LABELS in belief.used else torch.ones(len(evidence))
    similarity, free = (vectors @ vectors.T).clamp_min(0), ~belief.labelled & ~evidence.learnt
    covered = (similarity * belief.labelled).amax(1)
    chosen = []
    for _ in range(min(count, int(free.sum()))):
        row = int(((similarity - covered).clamp_min(0) @ weights).masked_fill(~free, -1).argmax())
        chosen.append(row)
        covered, free[row] = torch.maximum(covered, similarity[row]), False
    return chosen
