"""The weights of the regression in `evidence.mix`, with each collection left out in turn."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.replay.cases import Case
from unshift.evidence.evidence import PLAIN, POOLED
from unshift.evidence.mix import pooling_signs

_MOST_AT_STAKE = 0.2


def fit_weights(cases: list[Case]) -> dict[str | None, tuple[float, ...]]:
    """`Rules.pooling_weights`, by the collection that is left out. None leaves out none."""
    rows = [(case.collection, pooling_signs(case.alone), _gain_by_pooling(case)) for case in cases if not case.twist]
    return {
        left_out: _fit([row[1:] for row in rows if row[0] != left_out])
        for left_out in {None, *(case.collection for case in cases)}
    }


def _gain_by_pooling(case: Case) -> float:
    pooled, plain = ((case.alone.models[name].logits.argmax(1) == case.truth).float() for name in (POOLED, PLAIN))
    return (pooled - plain).mean().item()


def _fit(rows: list[tuple[list[float], float]]) -> tuple[float, ...]:
    """Whether there is a gain, where each case counts as much as is at stake."""
    signs, gains = map(np.array, zip(*rows, strict=True))
    centre, scale, stakes = signs.mean(0), signs.std(0), np.abs(gains).clip(max=_MOST_AT_STAKE)
    fitted = LogisticRegression(C=3).fit((signs - centre) / scale, gains > 0, stakes / stakes.mean())
    weights = fitted.coef_[0] / scale
    return tuple(np.round([*weights, fitted.intercept_[0] - weights @ centre], 2).tolist())
