"""The demo's story as one picture: both sites before and after, and what each of the three steps said."""

import textwrap
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from unshift.data.imageset import ImageSet
from unshift.data.pixels import to_bytes
from unshift.files import OutputKind, PathLike, atomic_output
from unshift.reporting import figure_style, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The first release signed its picture as Matplotlib, so the size of 1370x1175 tells it from other plots.
PICTURE = OutputKind(
    "a picture", rb"(?s)\A\x89PNG.{12}(\0\0\x05[\x59\x5a]\0\0\x04[\x96\x97]|.{,99}Software\0unshift demo)"
)


class Site(NamedTuple):
    title: str
    images: ImageSet
    before: float
    after: float


class Card(NamedTuple):
    title: str
    headline: str
    detail: str


@figure_style()
def save_picture(sites: Sequence[Site], cards: Sequence[Card], path: PathLike) -> None:
    figure = new_figure(9, 4)
    halves = figure.add_gridspec(2, 1, height_ratios=(8, 6), hspace=0.04)
    top, bottom = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    rows = top.subplots(len(sites), 2, width_ratios=(5, 4), squeeze=False)
    rows[0, 1].set_title("Accuracy on unseen images", loc="left", color="C0")
    for (examples, bars), site in zip(rows, sites, strict=True):
        _draw_site(examples, bars, site)
    for axes, card in zip(bottom.subplots(1, len(cards)), cards, strict=True):
        _draw_card(axes, card)
    with atomic_output(path, PICTURE) as unfinished:
        figure.savefig(unfinished, format="png", dpi=120, metadata={"Software": "unshift demo"})


def _draw_site(examples: "Axes", bars: "Axes", site: Site) -> None:
    firsts = np.unique(np.asarray(site.images.labels), return_index=True)[1]
    examples.imshow(np.hstack([to_bytes(site.images.read(index)) for index in firsts]), cmap="gray", vmin=0, vmax=255)
    examples.set_title(site.title, loc="left", size=12, weight="bold")
    examples.set_axis_off()
    drawn = bars.barh(["before", "adapted"], [site.before, site.after], color=["C0", "C1"])
    bars.bar_label(drawn, [f"{site.before:.0%}", f"{site.after:.0%}"], padding=4, size=12, weight="bold")
    bars.set(xlim=(0, 1.25), ylim=(1.7, -0.7), xticks=[], frame_on=False)
    bars.tick_params(length=0, labelsize=10)


def _draw_card(axes: "Axes", card: Card) -> None:
    axes.set(xticks=[], yticks=[], facecolor="#f3f4f6")
    axes.spines[:].set_visible(False)
    write = partial(axes.text, 0.04, va="top", size=9.5, in_layout=False)
    write(0.92, card.title, size=12, weight="bold", family="monospace", color="C1")
    headline = write(0.74, textwrap.fill(card.headline, 33), weight="bold")
    detail = textwrap.fill(card.detail, 38)
    axes.annotate(detail, (0, 0), (0, -4), headline, "offset points", va="top", size=9.5, in_layout=False)
