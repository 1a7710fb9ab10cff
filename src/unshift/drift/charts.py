"""Drift over many runs, by two CUSUM charts (Page 1954). False alarms are held for a year, and not for each day.

One adds up the tests' evidence. The other adds up how the size of the change ranks among the folder's own calm runs
(Vovk 2021), which shows a slow rise that is under every test's floor.
"""

import datetime
import math
import statistics
from collections.abc import Sequence
from itertools import takewhile

from pydantic import BaseModel, FiniteFloat, NonNegativeInt

from unshift.drift.part import Signal
from unshift.evidence.rules import RULES
from unshift.npc.record import Share

_CHARTS = 2
_ONE_IN = 10
_LEAST_P_VALUE = 1e-300


class Entry(BaseModel):
    """One folder or subfolder in one run."""

    images: NonNegativeInt
    content: str = ""
    drifted: bool | None = None
    since: datetime.date | None = None
    change: FiniteFloat | None = None
    p_value: Share | None = None
    evidence: tuple[FiniteFloat, FiniteFloat] = (0.0, 0.0)  # of each chart, as a log e-value
    rising_since: tuple[datetime.date | None, datetime.date | None] = (None, None)


def next_entry(
    earlier: Sequence[Entry], signal: Signal | None, images: int, content: str, date: datetime.date, folders: int
) -> Entry:
    """`folders` is the number that are followed, which share the false alarms."""
    known = [each for each in earlier if each.drifted is not None][-RULES.runs_a_false_alarm :]
    if signal is None:
        return Entry(images=images)
    last = known[-1] if known else Entry(images=0)
    if content and content == last.content:  # the same pictures again are no new evidence
        return last
    limit = math.log(_CHARTS * RULES.runs_a_false_alarm * folders)
    p_values = signal.p_value ** (1 / _inflation(known)), _rank(signal.change, known)
    # Held at the limit, so that an alarm ends on the first run after a repair.
    tests, trend = (
        min(limit, max(0.0, before + _log_e_value(p_value)))
        for before, p_value in zip(last.evidence, p_values, strict=True)
    )
    starts = (last.rising_since[0] or date) if tests else None, (last.rising_since[1] or date) if trend else None
    alarms = [start for start, evidence in zip(starts, (tests, trend), strict=True) if start and evidence >= limit]
    return Entry(
        images=images,
        content=content,
        drifted=bool(alarms),
        since=(last.since or min(alarms)) if alarms else None,
        change=signal.change,
        p_value=signal.p_value,
        evidence=(tests, trend),
        rising_since=starts,
    )


def _calm(known: Sequence[Entry], chart: int) -> list[Entry]:
    """The runs without an alarm, before that chart's present rise."""
    rising = len(list(takewhile(lambda each: each.evidence[chart], reversed(known))))
    return [each for each in known[: len(known) - rising] if not each.drifted]


def _inflation(known: Sequence[Entry]) -> float:
    """How much too large the calm runs' log p-values are: genomic control (Devlin and Roeder 1999), on their top tenth.

    Other specimens than the reference's leave a small gap for good, and each run would count it as new evidence.
    """
    logs = [-math.log(max(each.p_value, _LEAST_P_VALUE)) for each in _calm(known, chart=0) if each.p_value is not None]
    if len(logs) < _ONE_IN:
        return 1.0
    return max(1.0, statistics.quantiles(logs, n=_ONE_IN, method="inclusive")[-1] / math.log(_ONE_IN))


def _rank(change: float, known: Sequence[Entry]) -> float:
    """A conformal p-value: the share of calm runs, before the present rise, that changed as much."""
    if change < RULES.least_slow_change:
        return 1.0
    calm = [each.change or 0.0 for each in _calm(known, chart=1)]
    return (1 + sum(each >= change for each in calm)) / (1 + len(calm))


def _log_e_value(p_value: float) -> float:
    """By chance its exponential has a mean of at most 1, so a sum reaches log(n) at most once in n runs."""
    return math.log(RULES.betting) + (RULES.betting - 1) * math.log(max(p_value, _LEAST_P_VALUE))
