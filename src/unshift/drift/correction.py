"""Trying NP-C on a sample, so that it is advised only where it is seen to help."""

import torch

from unshift.collapse import has_collapsed, spread
from unshift.data.imageset import ImageSet
from unshift.drift.reference import Reference
from unshift.evidence.rules import RULES
from unshift.evidence.scan import Scan
from unshift.models.model import Model
from unshift.npc import NPC, calibrate

_IMAGES_TRIED = 64


@torch.no_grad()
def correction_helps(model: Model, reference: Reference, images: ImageSet, sample: Scan) -> bool:
    """Whether the untuned correction raises the mean confidence, which follows accuracy (Guillory et al. 2021).

    A collapse would raise it too.
    """
    from unshift.npc.tuning.preparation import MIN_IMAGES  # slow to import

    if reference.images is None or reference.record.count < MIN_IMAGES:
        return False
    few, task = sample[:_IMAGES_TRIED], model.task
    corrected = NPC(model, calibrate(model, reference.images.unlabelled().spread(_IMAGES_TRIED)))
    batches = model.preprocess(images.subset(few.indices.tolist())).split(16)
    logits = torch.cat([task.logits(corrected(batch)).cpu() for batch in batches])
    gain = (task.confidence(logits) - task.confidence(few.logits)).mean().item()
    before, after = (task.decide(each).bincount() for each in (few.logits, logits))
    return gain >= RULES.small_cost and not has_collapsed(after, max(2, spread(before)))
