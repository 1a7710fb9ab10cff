"""What the class names and the source say of each image, and why the names may not be believed."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from unshift.evidence.evidence import Evidence
from unshift.evidence.graph import class_shares, kappa, narrowed
from unshift.evidence.rules import RULES, Rules

UNCONFIRMED = "do not match the model's answers, so they may be in another order"

_RIDGE = 2.0  # on embeddings of unit length
_SHARPNESS = 10  # from regression scores to logits


def by_source(evidence: Evidence) -> Tensor | None:
    """Logits by ridge regression from the teacher's embeddings of the source to its classes."""
    if (source := evidence.source) is None or source.embeddings is None:
        return None
    seen, asked, wanted = (
        narrowed(source.embeddings),
        narrowed(evidence.embeddings[0]),
        one_hot(source.classes, evidence.classes),
    )
    centre, shares = seen.mean(0), wanted.float().mean(0)
    length, seen = (seen - centre).norm(dim=1).mean().clamp_min(1e-12), normalize(seen - centre, dim=1)
    weights = torch.linalg.solve(seen.T @ seen + _RIDGE * torch.eye(seen.shape[1]), seen.T @ (wanted - shares))
    logits = _SHARPNESS * ((asked - centre) / length @ weights + shares)
    return completed(logits.masked_fill(shares == 0, -torch.inf), evidence.logits)


def completed(opinion: Tensor, model: Tensor) -> Tensor:
    """The classes on which the opinion is silent, with minus infinity, keep the model's probabilities."""
    if not (silent := opinion[0].isinf()).any():
        return opinion
    model = model.softmax(1)
    rest = opinion.softmax(1) * model[:, ~silent].sum(1, keepdim=True)
    return torch.where(silent, model, rest).clamp_min(1e-4).log()


def names_are_grounds(evidence: Evidence, rules: Rules = RULES) -> bool:
    return evidence.names is not None and objection_to_names(evidence, rules) is None


def objection_to_names(evidence: Evidence, rules: Rules = RULES) -> str | None:
    """Why they are no grounds by themselves, as the end of a sentence."""
    if evidence.names is None:
        return evidence.no_names
    names = completed(evidence.names, evidence.logits)
    if len(evidence.graph) < rules.fewest_nodes:
        return f"cannot be tested on under {rules.fewest_nodes} distinct images"
    if (coherence := evidence.graph.coherence(names)) < rules.least_coherence:
        return "lead the teacher to give similar images different classes"
    if coherence < evidence.graph.coherence(evidence.logits) - rules.most_behind:
        return "give the teacher less consistent answers than the model's own"
    if (why := unsure(names, rules)) or evidence.trust_names or (evidence.source and evidence.source.named):
        return why
    return None if _in_order(names.argmax(1), evidence.logits, rules) else UNCONFIRMED


def unsure(names: Tensor, rules: Rules = RULES) -> str | None:
    """Why these zero-shot logits cannot be grounds, which a few images are enough to show."""
    told, shares = int(names[0].isfinite().sum()), class_shares(names.argmax(1), 1)
    if shares.max() >= rules.one_class:
        return "lead the teacher to give nearly all images one class"
    narrow = torch.special.entr(shares).sum().exp() < min(told / 2, rules.few_classes)
    needed = 1 / told + (rules.narrow_confidence if narrow else rules.least_confidence) * (1 - 1 / told)
    return None if names.softmax(1).amax(1).mean() >= needed else "leave the teacher unsure"


def misfit(classes: Tensor, said: Tensor, count: int, rules: Rules = RULES) -> str | None:
    """Why the answers that the names give to source images do not fit their classes."""
    fits = len(said) and kappa(said, classes, count) >= rules.least_fit
    if fits and not _swaps_two(said, one_hot(classes, count).float(), rules):
        return None
    return "do not fit the source's labels, as the teacher reads them"


def _in_order(said: Tensor, logits: Tensor, rules: Rules) -> bool:
    """Even a badly shifted model scores a class higher on that class's images. If not, `said` means other classes."""
    association = _association(said, logits.log_softmax(1))
    best = association[linear_sum_assignment(association, maximize=True)].sum().item()
    needed = max(rules.least_association, rules.share_of_best_order * best)
    return bool(association.trace() >= needed) and not _swaps_two(said, logits, rules)


def _association(said: Tensor, scores: Tensor) -> Tensor:
    """How high each class's scores rank, from -1 to 1, on the images that are said to be of each; weighted by those."""
    from scipy.stats import rankdata  # slow to import

    ranks = torch.from_numpy(rankdata(scores, axis=0)).float() / (len(scores) + 1) * 2 - 1
    return one_hot(said, scores.shape[1]).float().T @ ranks / len(scores)


def _swaps_two(said: Tensor, scores: Tensor, rules: Rules) -> bool:
    """Whether the scores tell two classes apart the wrong way round, by a Mann-Whitney test. Bias takes no part."""
    from scipy.stats import mannwhitneyu  # slow to import

    for one, other in enumerate(_association(said, scores).fill_diagonal_(-1).argmax(1).tolist()):
        own, theirs = ((scores[:, one] - scores[:, other])[said == each] for each in (one, other))
        if len(own) and len(theirs):
            test = mannwhitneyu(own, theirs, alternative="less", method="asymptotic")
            if test.pvalue <= rules.level and test.statistic <= rules.swapped * len(own) * len(theirs):
                return True
    return False
