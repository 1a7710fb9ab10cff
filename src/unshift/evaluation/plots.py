"""The figures of an evaluation's report."""

import numpy as np
from matplotlib.figure import Figure

from unshift.evaluation.rows import Row
from unshift.reporting import figure_style, new_figure


@figure_style()
def gains(rows: dict[str, Row], methods: list[str], baseline: str) -> Figure:
    """Each method's gain and its interval, one line of the plot a row."""
    figure = new_figure(9, 0.9 + len(rows) * (0.12 + 0.09 * len(methods)))
    axes = figure.subplots()
    places = np.arange(len(rows))
    for place in places[::2]:
        axes.axhspan(place - 0.5, place + 0.5, color="#f3f4f6", linewidth=0)
    axes.axvline(0, color="C0", linewidth=1)
    for turn, method in enumerate(methods):
        scores = [row[method] for row in rows.values()]
        heights, colour = places + (turn - (len(methods) - 1) / 2) * 0.75 / len(methods), f"C{turn + 1}"
        axes.hlines(heights, [score.low for score in scores], [score.high for score in scores], colour, linewidth=1.3)
        axes.plot([score.gain for score in scores], heights, _marker(turn + 1), color=colour, ms=4.5, label=method)
    axes.set_yticks(places, list(rows))
    axes.tick_params(axis="y", length=0)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"Points of top-1 accuracy over {baseline}")
    axes.grid(axis="x")
    figure.legend(loc="outside upper center", ncols=len(methods))
    return figure


@figure_style()
def accuracy_by_severity(uncorrupted: Row | None, by_severity: dict[str, Row], methods: dict[str, str]) -> Figure:
    """`methods` has the name to show for each."""
    rows = ({} if uncorrupted is None else {"none": uncorrupted}) | by_severity
    figure = new_figure(9, 3.2)
    axes = figure.subplots()
    for turn, (method, name) in enumerate(methods.items()):
        axes.plot(list(rows), [row[method].top1 for row in rows.values()], f"{_marker(turn)}-", ms=4.5, label=name)
    axes.set(xlabel="Severity", ylabel="Top-1 accuracy (%)")
    axes.grid(axis="y")
    figure.legend(loc="outside upper center", ncols=len(methods))
    return figure


def _marker(turn: int) -> str:
    return "xos^Dv"[turn % 6]
