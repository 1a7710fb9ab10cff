"""A sheet of the photos under shifts, with each model's answer below."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from unshift.demo.comparison import Trial
from unshift.files import OutputKind, PathLike, atomic_output

# The first release signed the sheet as Matplotlib, so its size of 1370x1175 tells it from other plots.
PICTURE = OutputKind(
    "a picture", rb"(?s)\A\x89PNG.{12}(\0\0\x05[\x59\x5a]\0\0\x04[\x96\x97]|.{,99}Software\0unshift demo)"
)

# One of each family, whatever the models make of it.
_ROWS = ((None, None), ("gaussian_noise", 3), ("defocus_blur", 3), ("snow", 3), ("pixelate", 3))
_RIGHT, _WRONG = ("\N{CHECK MARK}", "#1a7f37"), ("\N{BALLOT X}", "#b42318")


def save_picture(trials: Sequence[Trial], labels: Sequence[str], path: PathLike) -> None:
    rows = [[trial for trial in trials if (trial.corruption, trial.severity) == shift] for shift in _ROWS]
    figure = Figure(figsize=(1.9 * len(rows[0]) + 0.4, 2.35 * len(rows)))
    figure.subplots_adjust(left=0.025, right=0.995, top=0.995, bottom=0.045, wspace=0.04, hspace=0.27)
    for cells, row in zip(figure.subplots(len(rows), len(rows[0]), squeeze=False), rows, strict=True):
        shift = row[0].corruption
        cells[0].set_ylabel(f"{shift.replace('_', ' ')}, severity {row[0].severity}" if shift else "clean", size=9)
        for cell, trial in zip(cells, row, strict=True):
            cell.imshow(trial.pixels)
            cell.set(xticks=[], yticks=[], frame_on=False)
            for line, (model, answer) in enumerate(trial.answers.items()):
                mark, colour = _RIGHT if trial.right(model) else _WRONG
                caption = f"{mark} {model}: {labels[answer].partition(',')[0][:18]}"
                cell.text(0, -0.03 - 0.1 * line, caption, color=colour, size=8, va="top", transform=cell.transAxes)
    with atomic_output(path, PICTURE) as partial:
        figure.savefig(partial, format="png", dpi=100, metadata={"Software": "unshift demo"})
