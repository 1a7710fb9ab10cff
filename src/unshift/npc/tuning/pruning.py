"""Choosing for each site between moment matching, distribution matching and nothing, by gain for cost."""

from unshift.npc.bands import INPUT
from unshift.npc.tuning.examples import is_small
from unshift.npc.tuning.student import Student
from unshift.npc.tuning.terms import Term

# Time is counted in values whose moments are matched.
_DISTRIBUTION_COST = 5  # for each value
_CALL_COST = 30_000
_INPUT_COST = 1  # the transform into bands and back, for each value
_MOST_COST, _COST_FOR_EACH_INPUT_VALUE = 4_500_000, 30
_OPERATIONS_FOR_EACH_COST = 1500  # of the model's own: its sites then add about a twentieth to its time
_MOST_CHANNELS = 24_000  # more strengths than this cannot be learned from a few thousand images
_LEAST_RETURN = 0.1  # a term's share of the usefulness, over its share of the cost


def choose_terms(student: Student) -> None:
    """Each site keeps the term whose usefulness most exceeds the price of its cost. That price rises until all fit."""
    usefulness = dict(zip(student.widths, student.usefulness.tolist(), strict=True))
    channels, height, width = student.calibration.origin.image_shape
    for_input = _COST_FOR_EACH_INPUT_VALUE * channels * height * width
    most = max(_MOST_COST, for_input, student.objective.operations / _OPERATIONS_FOR_EACH_COST)
    costs = {
        term: _time(term, student.widths[term] * positions) / most + student.widths[term] / _MOST_CHANNELS
        for term, positions in student.positions.items()
    }
    # Not the input's: after a warm start it is far ahead of the others, and would price them all out.
    others = sum(value for term, value in usefulness.items() if term.site != INPUT)
    price = _LEAST_RETURN * others / sum(costs.values()) + 1e-30
    # The input starts from no correction, and learns slowly on photos, so this early it looks less useful than it is.
    needed = [] if is_small((height, width)) else [term for term in costs if term.site == INPUT]
    while True:
        profits = {term: usefulness[term] - price * cost for term, cost in costs.items()}
        ranked = sorted(profits, key=profits.__getitem__)
        kept = {term.site: term for term in ranked if profits[term] > 0 or term in needed}.values()
        if sum(costs[term] for term in kept) <= 1:
            break
        price *= 1.05
    student.active = [term for term in student.active if term in kept]


def _time(term: Term, values: int) -> float:
    return _CALL_COST + values * ((1 if term.moments else _DISTRIBUTION_COST) + _INPUT_COST * (term.site == INPUT))
