"""Asking the encoders that read text, which are slow, only about the images whose answer can change the result."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from unshift.data.sampling import even_sample
from unshift.evidence.rules import RULES, Rules

PROBED = 32  # images, which show whether the teacher knows the classes

_FEWEST_PROBED, _MOST_PROBED = 16, 200  # of the source
_FEWEST_ASKED, _MOST_ROUNDS = 16, 32
_SHARPNESS, _NOISE = 2.0, 0.1  # of the kernel, on unit vectors


def probe_source(
    by_names: Callable[[Sequence[int]], Tensor], classes: Tensor, count: int, rules: Rules = RULES
) -> tuple[Tensor, Tensor]:
    """The true classes of a few of the source's rows, and those that the names give them.

    Two of each class are enough if nearly all agree: a pair of swapped names would make four disagree.
    """
    for wanted in (max(_FEWEST_PROBED, 2 * count), max(PROBED, 6 * count)):
        rows = even_sample(len(classes), min(wanted, _MOST_PROBED), classes.numpy())
        logits = by_names(rows.tolist())
        told = logits[0].isfinite()[classes[rows]]
        true, said = classes[rows][told], logits.argmax(1)[told]
        if (true != said).sum() <= rules.slips:
            break
    return true, said


def carried_embeddings(
    embed: Callable[[Tensor], Sequence[Tensor]],
    by_names: Callable[[Sequence[Tensor]], Tensor],
    vectors: Tensor,
    rules: Rules = RULES,
) -> list[Tensor]:
    """Embeddings of all rows, of which `embed` computes only some.

    Gaussian process regression on a quick encoder's unit `vectors` predicts the others. Each round computes those
    whose class is most in doubt (uncertainty sampling), until a round hardly changes any.
    """
    asked = torch.from_numpy(even_sample(len(vectors), PROBED))
    known, size, settled = list(embed(asked)), max(_FEWEST_ASKED, len(vectors) // _MOST_ROUNDS), False
    while True:
        embeddings, deviations = _regress(vectors, asked, known)
        if settled or len(asked) == len(vectors):
            return embeddings
        scores, guesses = by_names(embeddings).topk(2)
        margins = ((scores[:, 0] - scores[:, 1]) / deviations).index_fill(0, asked, torch.inf)
        doubtful = margins.argsort(stable=True)[: min(size, len(vectors) - len(asked))]
        asked, new = torch.cat([asked, doubtful]), embed(doubtful)
        known = [torch.cat(pair) for pair in zip(known, new, strict=True)]
        overturned = by_names(known)[-len(doubtful) :].argmax(1) != guesses[doubtful, 0]
        settled = overturned.float().mean().item() <= rules.overturned


def _regress(vectors: Tensor, asked: Tensor, known: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
    """Every row's values, which are the `known` ones where it was asked, and the deviation of the prediction."""
    kernel = (_SHARPNESS * (vectors @ vectors[asked].T - 1)).exp()
    weights = torch.linalg.solve(kernel[asked] + _NOISE * torch.eye(len(asked)), kernel.T).T
    values = [(weights @ (each - each.mean(0)) + each.mean(0)).index_put((asked,), each) for each in known]
    return values, (1 + _NOISE - (weights * kernel).sum(1)).clamp_min(_NOISE).sqrt()
