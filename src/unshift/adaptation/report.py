"""The HTML report of an adaptation."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.metrics import confusion_matrix
from torch import Tensor

from unshift.adaptation.diagnosis import describe, diagnose
from unshift.adaptation.selection import Checkpoint, chosen_checkpoint
from unshift.adaptation.whole_model import Adapted, Tested
from unshift.files import PathLike
from unshift.reporting import figure_style, new_figure, write_page

_MOST_CLASSES = 20
_LONGEST_NAME = 16


@figure_style()
def write_report(
    path: PathLike, adapted: Adapted, features: Sequence[Tensor], tested: Tested | None, facts: Mapping[str, object]
) -> None:
    history = adapted.history
    classes = adapted.classifier.classes or [str(index) for index in range(len(history[0]["class_shares"]))]
    names = [name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…" for name in classes]
    write_page(
        path,
        Path(__file__).with_name("report.html"),
        settings=facts,
        history=history,
        chosen=describe(chosen_checkpoint(history)),
        problems=diagnose(history),
        curves=_curves(history),
        shares=_shares(history, names),
        features=_features(*features),
        tested=tested,
        confusions=tested and _confusions(tested, names),
    )


def _curves(history: list[Checkpoint]) -> Figure:
    panels = {
        "Losses": ("discriminator_loss", "encoder_loss", "self_training_loss"),
        "Discriminator's accuracy (0.5 is chance)": ("discriminator_accuracy",),
        "Score, without labels": ("score",),
        "Effective number of predicted classes": ("class_spread",),
    }
    figure = new_figure(9, 5.2)
    for axes, (title, keys) in zip(figure.subplots(2, 2, sharex=True).flat, panels.items(), strict=True):
        for colour, key in enumerate(keys, start=1):
            if points := [(entry["step"], entry[key]) for entry in history if key in entry]:
                axes.plot(*zip(*points, strict=True), ".-", color=f"C{colour}", label=key.replace("_", " "))
        if len(axes.lines) > 1:
            axes.legend()
        axes.axvline(chosen_checkpoint(history)["step"], color="C0", linestyle="--", linewidth=1)
        axes.set_title(title)
        axes.grid(axis="y")
    figure.supxlabel("Step", fontsize="medium")
    return figure


def _shares(history: list[Checkpoint], names: Sequence[str]) -> Figure:
    before, after = (np.array(entry["class_shares"]) for entry in (history[0], chosen_checkpoint(history)))
    shown = _largest(before + after)
    figure = new_figure(9, 2.8)
    axes, places = figure.subplots(), np.arange(len(shown))
    axes.bar(places - 0.2, 100 * before[shown], 0.4, label="source only")
    axes.bar(places + 0.2, 100 * after[shown], 0.4, label="adapted")
    _name_columns(axes, [names[index] for index in shown])
    axes.set_ylabel("% of the target")
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _features(source: Tensor, *targets: Tensor) -> Figure:
    figure = new_figure(9, 4.2)
    for axes, title, target in zip(figure.subplots(1, 2), ("Before", "After"), targets, strict=True):
        both = torch.cat([source, target]).nan_to_num().numpy()
        points = TSNE(perplexity=min(30, len(both) / 4), init="random", max_iter=500, random_state=0).fit_transform(
            both
        )
        axes.scatter(*points[: len(source)].T, s=10, color="C1", label="source")
        axes.scatter(*points[len(source) :].T, s=10, color="C2", marker="^", label="target")
        axes.set_title(title)
        axes.set_axis_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def _confusions(tested: Tested, names: Sequence[str]) -> Figure:
    # Classes that are only predicted get a column where there is room, after those that the test set has.
    predicted = np.bincount(np.concatenate(list(tested.predictions.values())), minlength=len(names))
    shown = _largest(np.bincount(tested.labels, minlength=len(names)) + predicted / (predicted.sum() + 1))
    figure = new_figure(9, 4.8)
    for axes, (title, predictions) in zip(figure.subplots(1, 2), tested.predictions.items(), strict=True):
        counts = confusion_matrix(tested.labels, predictions, labels=shown)
        shares = counts / np.bincount(tested.labels, minlength=len(names))[shown, None].clip(1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            size = min(8, 80 / len(shown))
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, size=size)
        _name_columns(axes, [names[index] for index in shown])
        axes.set_yticks(range(len(shown)), [names[index] for index in shown])
        axes.set(title=title.capitalize(), xlabel="Predicted", ylabel="True")
    return figure


def _largest(amounts: np.ndarray) -> np.ndarray:
    largest = np.argsort(-amounts, kind="stable")[:_MOST_CLASSES]
    return np.sort(largest[amounts[largest] > 0])


def _name_columns(axes: Axes, names: Sequence[str]) -> None:
    slanted = {"rotation": 45, "ha": "right"} if max(map(len, names)) > 3 else {}
    axes.set_xticks(range(len(names)), names, **slanted)  # type: ignore[arg-type]
