"""Images of no class: blank frames, pictures of something else, and those like the ones labelled "(none)".

A shift takes every image away from the source, so no distance can mark an outlier. Each sign here is a share of what
the folder's median image has.
"""

import re
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unshift.data.sampling import even_sample
from unshift.errors import UnshiftError
from unshift.evidence.belief import Belief, believe
from unshift.evidence.domain import FEWEST_TO_ADAPT
from unshift.evidence.evidence import Evidence, Labels
from unshift.evidence.reshaping import NO_CLASS, among, widened
from unshift.evidence.rules import RULES, Rules
from unshift.evidence.scan import Scan
from unshift.evidence.traits import TRAITS

_MOST_COMPARED = 512
_NEIGHBOURHOOD = 5  # with the image itself
_FEWEST = 3
_EMPTY_CLASS = re.compile(r"(?<![a-z])(blank|empty|background|nothing|none|others?)(?![a-z])", re.IGNORECASE)


def blank_frames(scan: Scan, source: Scan | None, classes: Sequence[str] | None, rules: Rules = RULES) -> Tensor:
    """Whether each image has next to no contrast. None has, if the source or a name shows that to be a class."""

    def flat(each: Scan) -> Tensor:
        deviation = each.traits[:, TRAITS.index("contrast")].exp() - 1 / 255
        return deviation < rules.blank_contrast * deviation.median() - 1e-6

    is_class = any(map(_EMPTY_CLASS.search, classes or ())) or (source is not None and bool(flat(source).any()))
    return flat(scan) & (not is_class)


def find_outliers(evidence: Evidence, labels: Labels, blank: Tensor, rules: Rules = RULES) -> Tensor:
    """Whether each image seems to be of no class. A label has the last word."""
    rows = torch.arange(len(evidence))
    none, real = (torch.isin(rows, labels.rows[(labels.classes == NO_CLASS) == each]) for each in (True, False))
    found = blank & ~(blank & real).any()
    if evidence.embeddings and len(evidence.graph) >= rules.fewest_nodes:
        found |= _far_from_all(evidence, none, real, rules)
    if none.sum() >= 2 and real.sum() >= rules.fewest_labels:  # one alone may be a slip, or a spoilt image of a class
        similarity, nearest = (evidence.smoothed @ evidence.smoothed[labels.rows].T).topk(2)
        found |= (none[labels.rows[nearest]] & (similarity >= rules.reach)).all(1)
    found = (found | none) & ~real
    if (~none).sum() < FEWEST_TO_ADAPT <= len(evidence):
        raise UnshiftError(f"Fewer than {FEWEST_TO_ADAPT} images are not labelled (none); give more of the classes.")
    return found if (~found).sum() >= FEWEST_TO_ADAPT else none


def believe_without(evidence: Evidence, labels: Labels, outliers: Tensor, rules: Rules = RULES) -> Belief:
    """About the other images alone, from labels that may be of further classes than the model's."""
    evidence, labels = among(evidence, labels, ~outliers)
    return believe(widened(evidence, labels), labels, rules)


def likeness(evidence: Evidence) -> Tensor:
    """(signs, images): how like each one's neighbourhood is to the bulk of the folder, the source, and the names."""
    vectors = normalize(evidence.embeddings[0], dim=1)
    signs = [(vectors @ vectors[even_sample(len(vectors), _MOST_COMPARED)].T).quantile(0.75, dim=1)]
    if evidence.source is not None and (examples := evidence.source.embeddings) is not None:
        signs.append((vectors @ normalize(examples, dim=1).T).topk(min(3, len(examples))).values.mean(1))
    if evidence.names is not None and evidence.names.isfinite().all():
        signs.append(evidence.names.amax(1))
    shares = torch.stack([each / each.median() if each.median() > 0 else torch.ones_like(each) for each in signs])
    neighbours = torch.cat([(part @ vectors.T).topk(_NEIGHBOURHOOD).indices for part in vectors.split(1024)])
    return (shares + shares[:, neighbours].median(2).values) / 2


def deviations_under(values: Tensor) -> Tensor:
    """How far each lies under the median, in standard deviations that outliers do not widen."""
    gaps = values.median() - values
    return gaps / (1.48 * gaps.abs().median()).clamp_min(1e-6)


def _far_from_all(evidence: Evidence, none: Tensor, real: Tensor, rules: Rules) -> Tensor:
    """Every folder has a few odd images, so they count only where enough of them are far beyond doubt."""
    signs, vectors = likeness(evidence), normalize(evidence.embeddings[0], dim=1)
    mean, highest = signs.mean(0), signs.amax(0)
    far = (mean < rules.outlier_likeness) & (highest < rules.outlier_likeness + rules.one_sign_above)
    if not far.any():
        return far
    usual = (vectors[even_sample(len(vectors), _MOST_COMPARED)] @ vectors.T).topk(_NEIGHBOURHOOD).values[:, -1].median()
    if real.any():
        far &= (vectors @ vectors[real].T).amax(1) < rules.outlier_likeness * usual
    if (
        len(signs) == 1
    ):  # only the model can then tell a rare class: alike images, to which it gives a class of their own
        answers = evidence.logits.argmax(1)
        for members in (answers == each for each in answers[far].unique()):
            own = vectors[members & far]
            if len(own) >= max(_FEWEST, int(members.sum()) / 2) and (own @ own.T).median() >= usual / 2:
                far &= ~members
    sure = far & (mean < rules.sure_likeness) & (highest < rules.sure_likeness + rules.one_sign_above)
    sure &= deviations_under(mean) > rules.sure_deviations
    return far & bool(sure.sum() >= max(_FEWEST, rules.least_outliers * len(far)) or (far & none).any())
