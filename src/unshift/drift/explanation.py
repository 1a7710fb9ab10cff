"""What lies behind a drift: a slip in the pipeline that can be undone, or a change that outliers would hide."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from unshift.data.imageset import ImageSet
from unshift.drift.changes import Changes
from unshift.drift.findings import is_local
from unshift.drift.fixes import Fix, find_fix
from unshift.drift.judgement import Judgement
from unshift.drift.part import Part, judged
from unshift.drift.reference import Reference
from unshift.evidence.scan import FEWEST_IMAGES, Scan, Scanner
from unshift.models.task import Task


def explained(found: Judgement, scanner: Scanner, images: ImageSet, outliers: Sequence[int]) -> tuple[Part, Fix | None]:
    """The same verdict on the whole folder, with its best description, and any fix."""
    scan, whole, parts, reference, comparison = found
    if not (reference and comparison):
        return whole, None
    fixable = whole.drifted and not (whole.changes.dead or whole.changes.share or is_local(whole, parts))
    if fixable and (fix := find_fix(scanner, images, scan, reference.baseline, comparison)):
        return replace(whole, changes=Changes([fix.change], False)), fix
    return _apart_from(outliers, whole, images, scan, reference, scanner.model.task) if outliers else whole, None


def _apart_from(
    outliers: Sequence[int], whole: Part, images: ImageSet, sample: Scan, reference: Reference, task: Task
) -> Part:
    """The same verdict. If the other images have drifted too, it describes and shows those, which junk would hide."""
    rest = sample[~torch.isin(sample.indices, torch.tensor(outliers))]
    if not whole.drifted or len(rest) < FEWEST_IMAGES:
        return whole
    own = judged(images, rest, reference, reference.baseline.compare(rest, task), task)
    if not own.drifted:
        return whole
    changes = whole.changes if whole.changes.dead else own.changes
    return replace(whole, changes=changes, examples=own.examples, nearest=own.nearest)
