"""The demo's result as one picture: some digits of each kind, and each model's accuracy on them."""

from collections.abc import Mapping

import numpy as np

from unshift.data.imageset import ImageSet
from unshift.data.pixels import to_bytes
from unshift.files import OutputKind, PathLike, atomic_output
from unshift.reporting import figure_style, new_figure

# The first release signed its picture as Matplotlib, so the size of 1370x1175 tells it from other plots.
PICTURE = OutputKind(
    "a picture", rb"(?s)\A\x89PNG.{12}(\0\0\x05[\x59\x5a]\0\0\x04[\x96\x97]|.{,99}Software\0unshift demo)"
)


@figure_style()
def save_picture(sets: Mapping[str, ImageSet], accuracy: Mapping[str, Mapping[str, float]], path: PathLike) -> None:
    figure = new_figure(9, 1.05 * len(sets))
    rows = figure.subplots(len(sets), 2, width_ratios=(3, 2), squeeze=False)
    for (examples, bars), (name, images) in zip(rows, sets.items(), strict=True):
        firsts = np.unique(np.asarray(images.labels), return_index=True)[1]
        examples.imshow(np.hstack([to_bytes(images.read(index)) for index in firsts]), cmap="gray", vmin=0, vmax=255)
        examples.set_title(name.capitalize(), loc="left")
        examples.set_axis_off()
        shares = accuracy[name]
        drawn = bars.barh(list(shares), list(shares.values()), color=[f"C{turn}" for turn in range(len(shares))])
        bars.bar_label(drawn, [f"{share:.0%}" for share in shares.values()], padding=3)
        bars.set(xlim=(0, 1.15), xticks=[], frame_on=False)
        bars.tick_params(length=0)
        bars.invert_yaxis()
    with atomic_output(path, PICTURE) as partial:
        figure.savefig(partial, format="png", dpi=100, metadata={"Software": "unshift demo"})
