"""The weights of the two regressions in `evidence.mix`, with each collection left out in turn."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.replay.cases import Case
from unshift.evidence.evidence import POOLED
from unshift.evidence.mix import aligned_vote, plain_vote, pooling_signs, same_mix_signs

_MOST_AT_STAKE = 0.2


def fit_weights(cases: list[Case]) -> dict[str | None, dict[str, tuple[float, ...]]]:
    """The fields of `Rules`, by the collection that is left out. None leaves out none."""

    def gain(case: Case, better, worse) -> float:
        return ((better.argmax(1) == case.truth).float().mean() - (worse.argmax(1) == case.truth).float().mean()).item()

    plain = [case for case in cases if not case.twist]
    tables = {
        "pooling_weights": [
            (
                case.collection,
                pooling_signs(case.alone),
                gain(case, case.alone.models[POOLED].logits, case.alone.logits),
            )
            for case in plain
        ],
        "same_mix_weights": [
            (case.collection, same_mix_signs(evidence), gain(case, aligned_vote(evidence), plain_vote(evidence)))
            for case in plain
            if case.drifted and (evidence := case.with_source)
        ],
    }
    return {
        left_out: {name: _fit([row[1:] for row in table if row[0] != left_out]) for name, table in tables.items()}
        for left_out in {None, *(case.collection for case in cases)}
    }


def _fit(rows: list[tuple[list[float], float]]) -> tuple[float, ...]:
    """Whether there is a gain, where each case counts as much as is at stake."""
    signs, gains = map(np.array, zip(*rows, strict=True))
    centre, scale, stakes = signs.mean(0), signs.std(0), np.abs(gains).clip(max=_MOST_AT_STAKE)
    fitted = LogisticRegression(C=3).fit((signs - centre) / scale, gains > 0, stakes / stakes.mean())
    weights = fitted.coef_[0] / scale
    return tuple(np.round([*weights, fitted.intercept_[0] - weights @ centre], 2).tolist())
