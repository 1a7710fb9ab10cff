"""Whether a second opinion on the images deserves trust, judged without labels."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import one_hot

from unshift.teacher.neighbours import Graph, class_shares

_LEAST_COHERENCE = 0.45
_LEAST_CONFIDENCE = 0.5  # of the way from chance to certainty
_LEAST_ASSOCIATION = 0.15
_SHARE_OF_BEST_ORDER = 0.65
_CLEAR_COHERENCE, _TIE = 0.85, 0.03


def objection(opinion: Tensor, answers: Tensor, graph: Graph) -> str | None:
    """Why these logits should not be believed, as the end of a sentence. `answers` are the model's logits."""
    classes, said = opinion.shape[1], opinion.argmax(1)
    if (coherence := graph.coherence(opinion)) < _LEAST_COHERENCE:
        return f"give similar images different classes (kappa {coherence:.2f})"
    if (confidence := opinion.softmax(1).amax(1).mean().item()) < 1 / classes + _LEAST_CONFIDENCE * (1 - 1 / classes):
        return f"leave the teacher unsure (mean confidence {confidence:.2f})"
    return mismatch(said, answers)


def mismatch(said: Tensor, answers: Tensor) -> str | None:
    """Even a badly shifted model scores a class higher on that class's images. If not, `said` means other classes."""
    members = one_hot(said, answers.shape[1]).float()
    ranks = answers.argsort(0).argsort(0) / (len(answers) - 1) * 2 - 1
    association = members.T @ ranks / len(answers)
    as_given, best = association.trace(), association[linear_sum_assignment(association, maximize=True)].sum()
    if _renames_a_class(members.T @ one_hot(answers.argmax(1), answers.shape[1]).float()):
        return "contradict the model on a whole class, as if they were in another order"
    if as_given < max(_LEAST_ASSOCIATION, _SHARE_OF_BEST_ORDER * best.item()):
        return "have little to do with the model's answers, as if they were in another order or meant something else"
    return None


def parts_merged_classes(graph: Graph, scores: Tensor, model: Tensor) -> bool:
    """A model that gives two whole classes one name is still coherent. Better scores are too, and use more classes."""
    own, models = (
        torch.special.entr(class_shares(each.argmax(1), each.shape[1])).sum().exp().item() for each in (scores, model)
    )
    return graph.coherence(scores) >= max(_CLEAR_COHERENCE, graph.coherence(model) - _TIE) and own >= models + 0.5


def _renames_a_class(counts: Tensor) -> bool:
    """Whether both pick out the same images, and call them different things."""
    rows, columns = counts.sum(1, keepdim=True), counts.sum(0, keepdim=True)
    same_group = (counts > 0.6 * rows) & (counts > 0.55 * columns) & (counts.diagonal()[:, None] < 0.15 * rows)
    return bool(torch.where(same_group, counts, 0).sum() >= max(4, 0.02 * counts.sum().item()))
