"""Images of no class: kept out of the pseudo-labels, and taught a flat answer (outlier exposure)."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from unshift.adaptation.lesson import Lesson
from unshift.data.sampling import even_sample
from unshift.evidence.belief import Belief
from unshift.evidence.domain import Domain
from unshift.evidence.evidence import Evidence, Labels
from unshift.evidence.outliers import find_outliers
from unshift.evidence.reshaping import among
from unshift.teacher.ensemble import Teacher, typical_side

_PROBED = 64
_EVERY_HELD_OUT, _FEWEST_TO_HOLD_OUT = 4, 20


def outliers_of(
    target: Domain, evidence: Evidence, labels: Labels, blank: Tensor, teacher: Teacher | None, progress: bool
) -> Tensor:
    """If nothing else needed the teacher, it sees all the images only once it has found outliers among a few."""
    if teacher is None or evidence.embeddings:
        return find_outliers(evidence, labels, blank)
    first, side = teacher.quickest, typical_side(target.images)

    def found_among(kept: Tensor) -> Tensor:
        images, (some, own) = target.images.subset(kept.nonzero().flatten().tolist()), among(evidence, labels, kept)
        embeddings = first.embed(images, side=side, pixel_max=target.preprocessing.pixel_max, progress=progress)
        return find_outliers(replace(some, embeddings=embeddings), own, blank[kept])

    probed = torch.isin(torch.arange(len(target)), torch.from_numpy(even_sample(len(target), _PROBED)))
    return found_among(torch.ones_like(probed)) if found_among(probed).any() else find_outliers(evidence, labels, blank)


def held_out_junk(count: int) -> Tensor:
    """Those that only measure the confidence on junk, if there are enough to spare some."""
    return (torch.arange(count) % _EVERY_HELD_OUT == 1) & (count >= _FEWEST_TO_HOLD_OUT)


def flat_lesson(junk: Domain, belief: Belief) -> Lesson:
    # Ties would all go to the first class, whose own images would then weigh less.
    like = belief.pseudo_labels[torch.arange(len(junk)) * len(belief.evidence) // len(junk)]
    flat = normalize(1 + 1e-3 * one_hot(like, belief.evidence.classes), p=1, dim=1)
    return Lesson(junk, flat, (~held_out_junk(len(junk))).float())
