"""Matplotlib figures in one style, drawn without pyplot and its global state."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # slow to import, and only a saved report needs it
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart, after a grey for the baseline.
COLOURS = ["#6b7280", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#000000", "#8c564b"]

_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser draws the text, and has fonts for any script
    "svg.hashsalt": "unshift",
    "text.parse_math": False,  # a label with two dollar signs stays text; a log axis then needs its own formatter
}


@contextmanager
def figure_style() -> Iterator[None]:
    """Draw inside this block, or decorate the drawing function with `@figure_style()`."""
    import matplotlib

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def new_figure(width: float, height: float) -> "Figure":
    """An empty figure of that many inches. A report's column is 9 wide."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


@figure_style()
def embed(figure: "Figure") -> str:
    """The figure as an SVG data URI. Draw dense artists with `rasterized=True` to keep it small."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=150, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
