"""The verdict on a folder and its subfolders. It stops at a first look if that leaves no doubt."""

from collections.abc import Sequence
from typing import NamedTuple

from unshift.drift.comparison import Comparison
from unshift.drift.minority import with_minority
from unshift.drift.part import Part, judged
from unshift.drift.reference import Reference, ReferenceSource
from unshift.drift.sample import FIRST_LOOK, Sample
from unshift.drift.subfolders import Subfolder, judge_subfolders
from unshift.evidence.rules import RULES
from unshift.evidence.scan import FEWEST_IMAGES, Scan

_OF_A_SUBFOLDER = 24  # images in a first look


class Judgement(NamedTuple):
    scan: Scan
    whole: Part
    parts: Sequence[Part] = ()
    reference: Reference | None = None
    comparison: Comparison | None = None


def judge(sample: Sample, subfolders: Sequence[Subfolder], source: ReferenceSource | None, hurry: bool) -> Judgement:
    """Only drift can be clear early: that there is none, not even in a minority, takes the whole sample."""
    images, task = sample.images, sample.scanner.model.task
    if source is None:
        return Judgement(sample.first_look() if hurry else sample.whole(), Part(images.name, len(images)))
    if hurry:
        count = max(FIRST_LOOK, _OF_A_SUBFOLDER * len(subfolders))
        scan, reference = sample.first_look(count), source.first_look(count)
        if not reference.baseline.covers(scan, task):
            reference = source.whole
        comparison = reference.baseline.compare(scan, task)
        if sample.is_whole and reference.is_whole:
            return _judged(sample, subfolders, scan, reference, comparison)
        if _is_clear(comparison):
            found = _judged(sample, subfolders, scan, reference, comparison, _OF_A_SUBFOLDER)
            if all(part.drifted for part in found.parts if part.count >= FEWEST_IMAGES) and _is_all(found):
                return found
    scan, reference = sample.whole(), source.whole
    return _judged(sample, subfolders, scan, reference, reference.baseline.compare(scan, task))


def _is_clear(found: Comparison) -> bool:
    return not found.dead and any(
        found.matters(test, RULES.clear_change) and found.effects[test].p_value <= RULES.clear_level
        for test in ("features", "statistics")
    )


def _is_all(found: Judgement) -> bool:
    """Whether the change is one of all the images. A share of them is measured on the whole sample."""
    return not found.whole.changes.share and not any(part.changes.dead for part in found.parts)


def _judged(
    sample: Sample,
    subfolders: Sequence[Subfolder],
    scan: Scan,
    reference: Reference,
    comparison: Comparison,
    each: int | None = None,
) -> Judgement:
    task, parts = sample.scanner.model.task, judge_subfolders(sample, subfolders, scan, reference, each)
    if not (comparison.dead or any(part.drifted for part in parts)):
        comparison = with_minority(comparison, scan, reference.baseline, task)
    return Judgement(scan, judged(sample.images, scan, reference, comparison, task), parts, reference, comparison)
