"""A group of images that are alike, and fit no class: perhaps a class that the model lacks."""

import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import normalize

from unshift.evidence.evidence import Evidence, Labels
from unshift.evidence.outliers import deviations_under, likeness
from unshift.evidence.rules import RULES, Rules

_NEIGHBOURS = 8  # with the image itself


def unknown_group(evidence: Evidence, labels: Labels, blank: Tensor, rules: Rules = RULES) -> Tensor:
    """A mask of the largest. It may look like the rest of the folder, so only the source and the names can tell."""
    nothing = torch.zeros_like(blank)
    if not evidence.embeddings or len(evidence.graph) < rules.fewest_nodes or not len(signs := likeness(evidence)[1:]):
        return nothing
    highest, apart = signs.amax(0), deviations_under(signs.mean(0)) > rules.group_deviations
    low = ((highest < rules.group_likeness) | (apart & (highest < rules.close_group_likeness))) & ~blank

    vectors = normalize(evidence.embeddings[0], dim=1)
    similarity, neighbours = (vectors @ vectors.T).topk(_NEIGHBOURS)
    close = similarity >= rules.outlier_likeness * similarity[:, -1].median()
    core = low & ((low[neighbours] & close).float().mean(1) >= 0.75)
    rows, places = (low[:, None] & core[neighbours] & close).nonzero().T
    links = coo_array((torch.ones(len(rows)).numpy(), (rows, neighbours[rows, places])), shape=(len(low), len(low)))
    parts = torch.from_numpy(connected_components(links, directed=False)[1]).long()
    group = parts == torch.bincount(parts).argmax()
    said = labels.classes[group[labels.rows]]
    is_known = ((said >= 0) & (said < evidence.classes)).any()
    return nothing if is_known or len(evidence.groups[group & core].unique()) < rules.fewest_of_a_group else group
