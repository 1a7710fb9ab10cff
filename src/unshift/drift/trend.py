"""The page's table of subfolders, with each one's line through the history."""

from typing import NamedTuple

from unshift.drift.charts import Entry
from unshift.drift.findings import Findings
from unshift.drift.part import Part

_MOST_ROWS = 100
_WIDTH, _HEIGHT = 240, 36
_MOST_CHANGE = 4.0  # a dead camera would flatten every other day


class Trend(NamedTuple):
    name: str
    part: Part
    points: list[tuple[float, float, bool]]  # in pixels, and whether the run raised an alarm
    floor: float = _HEIGHT * (1 - 1 / _MOST_CHANGE)


def trends(findings: Findings) -> list[Trend]:
    """The whole folder, the subfolders that have drifted, and then the others."""
    runs = findings.history or []
    if not (runs or findings.parts):
        return []
    parts = [*findings.drifted_parts, *(part for part in findings.parts if not part.drifted)][:_MOST_ROWS]
    rows = [Trend(part.name, part, _points([run.subfolders.get(part.name) for run in runs])) for part in parts]
    return [Trend("All images", findings.whole, _points([run.folder for run in runs])), *rows]


def _points(entries: list[Entry | None]) -> list[tuple[float, float, bool]]:
    step = _WIDTH / max(1, len(entries) - 1)
    return [
        (round(place * step, 1), round(_HEIGHT * (1 - min(1, entry.change / _MOST_CHANGE)), 1), bool(entry.drifted))
        for place, entry in enumerate(entries)
        if entry and entry.change is not None
    ]
