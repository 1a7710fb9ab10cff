"""A drifted minority, such as one camera's images in a flat folder, which the tests of the whole would drown out."""

from dataclasses import replace

import torch
from torch import Tensor

from unshift.drift.comparison import Baseline, Comparison
from unshift.drift.two_sample import Effect, own_region
from unshift.evidence.duplicates import firsts, tightened
from unshift.evidence.graph import group_means
from unshift.evidence.rules import RULES
from unshift.evidence.scan import Scan
from unshift.evidence.traits import TRAITS
from unshift.models.task import Task

_MOST_DEVIATIONS = 5  # further out, a group would scatter
_ODDNESS_WEIGHT = 0.6


def with_minority(found: Comparison, images: Scan, baseline: Baseline, task: Task) -> Comparison:
    """The comparison with one more test: for a region of the images in which the reference has next to none."""
    groups = tightened(found.groups, images, baseline.variances) if baseline.variances else found.groups
    reference, rows = baseline.scan, firsts(groups)
    both = Scan.joined([reference.without_thumbnails(), images[rows].without_thumbnails()])
    # One rule gives both sides their strata, so that a border between two cannot tell the sides apart.
    strata = torch.cdist(both.features, group_means(reference.features, baseline.strata)).argmin(1)
    is_new = torch.arange(len(both)) >= len(reference)
    # A change of colour or focus is a few of the statistics, which the others would drown out. So it gets its own say.
    traits = _deviations(both.traits[:, : TRAITS.index("side")], len(reference))
    oddness = _deviations(baseline.oddness(images[rows])[:, None], len(reference)).relu()
    vectors = torch.cat([baseline.vectors(both), traits / traits.shape[1] ** 0.5, _ODDNESS_WEIGHT * oddness], 1)
    least = max(RULES.least_minority * len(rows), RULES.fewest_scenes)
    region = own_region(vectors, is_new, strata, RULES.minority_overlap, least)
    absent = replace(found, effects=found.effects | {"minority": Effect(0.0, 1.0)})
    if region is None:
        return absent
    inside, scores = (each[is_new][groups[rows].argsort()[groups]] for each in (region.inside, region.scores))
    if 2 * inside.sum() >= len(inside) or not _matters(inside, images, found, task):
        return absent
    effect = Effect(region.inside[is_new].double().mean().item(), region.p_value)
    found = replace(found, effects=found.effects | {"minority": effect})
    return replace(found, minority=inside, novelty=scores) if found.passes("minority") else found


def _matters(inside: Tensor, images: Scan, found: Comparison, task: Task) -> bool:
    """A new specimen at the old site is such a region too, but it looks usual, and the model is sure of it."""
    if found.unusual[inside].float().mean() >= 0.5:
        return True
    if task == "none":
        return False
    confidence = task.confidence(images.logits)
    return bool((confidence[inside, None] < confidence[~inside]).float().mean() >= RULES.less_sure)


def _deviations(values: Tensor, usual: int) -> Tensor:
    """From the first `usual` rows, in their standard deviations."""
    scaled = (values - values[:usual].median(0).values) / (values[:usual].std(0) + 0.01)
    return scaled.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
