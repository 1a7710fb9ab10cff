"""The same evidence for fewer images, or for more classes than the model has."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from unshift.evidence.domain import Readout
from unshift.evidence.evidence import Evidence, Labels

NO_CLASS = -1  # the class of an image that is labelled "(none)"


def among(evidence: Evidence, labels: Labels, kept: Tensor) -> tuple[Evidence, Labels]:
    """Of the images that the mask keeps."""
    if kept.all():
        return evidence, labels
    evidence = replace(
        evidence,
        models={name: Readout(*(part[kept] for part in each)) for name, each in evidence.models.items()},
        thumbnails=evidence.thumbnails[kept],
        learnt=evidence.learnt[kept],
        embeddings=[each[kept] for each in evidence.embeddings],
        names=None if evidence.names is None else evidence.names[kept],
    )
    stay = kept[labels.rows]
    return evidence, Labels((kept.cumsum(0) - 1)[labels.rows[stay]], labels.classes[stay])


def widened(evidence: Evidence, labels: Labels) -> Evidence:
    """With a column for each labelled class after the model's own. The model never answers with one."""
    more = max(labels.classes.tolist(), default=0) + 1 - evidence.classes
    if more <= 0:
        return evidence
    models = {
        name: Readout(features, torch.cat([logits, (logits.mean(1, keepdim=True) - 1).expand(-1, more)], 1))
        for name, (features, logits) in evidence.models.items()
    }
    names = None if evidence.names is None else pad(evidence.names, (0, more), value=-torch.inf)
    return replace(evidence, models=models, names=names)
