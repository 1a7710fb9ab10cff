"""Which of several models to ship, from their scores on one folder or more."""

from collections.abc import Mapping

from unshift.evaluation.rows import PLAIN, Row
from unshift.evaluation.wording import listed

_MOST_LEARNT = 0.1  # of a folder's images. More would flatter the model that learnt them.


def what_to_ship(rows: Mapping[str, Row], learnt: Mapping[str, Mapping[str, int]], baseline: str) -> str:
    """One sentence. `rows` are by folder, and so are the counts of images that each model has `learnt`.

    A model must be clearly better on one folder that it has not learnt, and clearly worse on none.
    """

    def where(name: str, verdict: str) -> list[str]:
        return [folder for folder, row in rows.items() if row[name].verdict == verdict]

    def proven(name: str) -> list[str]:
        return [each for each in where(name, "better") if learnt[each].get(name, 0) <= _MOST_LEARNT * rows[each].images]

    def merit(name: str) -> tuple[bool, bool, bool, float]:
        balanced = sum(row[name].balanced - row[PLAIN].balanced for row in rows.values())
        return bool(proven(name)), not where(name, "worse"), balanced >= 0, sum(row[name].gain for row in rows.values())

    better = [name for name in next(iter(rows.values())).scores if where(name, "better")]
    if not better:
        return f"Keep {baseline}: no other is clearly better."
    best = max(better, key=merit)
    if not proven(best):
        return f"Do not ship {best} yet: it is better only on images that it was adapted on."
    if worse := where(best, "worse"):
        return f"Ship {best} for {listed(proven(best))} only, and keep {baseline} for {listed(worse)}."
    if len(rows) == 1:
        return f"Ship {best}."
    return f"Ship {best}: it is better on {listed(proven(best))}, and clearly worse on none."
