"""The HTML report of an adaptation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from torch import Tensor

from unshift.adaptation.adda.selection import Checkpoint, chosen_checkpoint
from unshift.adaptation.findings import Findings
from unshift.adaptation.verdict import Verdict
from unshift.files import PathLike
from unshift.reporting import ADAPTATION_REPORT, confusion_table, figure_style, new_figure, write_page

_MOST_CLASSES = 20


@figure_style()
def write_report(path: PathLike, verdict: Verdict, lines: list[tuple[str, str]], findings: Findings) -> None:
    tested = findings.tested
    confusions = tested and {
        name: confusion_table(tested.labels, each, findings.classes) for name, each in tested.predictions.items()
    }
    write_page(
        path,
        Path(__file__).with_name("report.html"),
        ADAPTATION_REPORT,
        verdict=verdict,
        lines=lines,
        findings=findings,
        changes=int((findings.before != findings.after).sum()),
        shares=_shares(findings.before, findings.after, findings.classes),
        curves=findings.history and _curves(findings.history),
        features=findings.features and _features(*findings.features),
        confusions=confusions,
    )


def _shares(before: Tensor, after: Tensor, classes: Sequence[str]) -> list[tuple[str, float, float]]:
    """The commonest answers, each with its share before and after."""
    had, has = (np.bincount(each.numpy(), minlength=len(classes)) / len(each) for each in (before, after))
    commonest = np.sort(np.argsort(-(had + has), kind="stable")[:_MOST_CLASSES])
    return [(classes[index], had[index], has[index]) for index in commonest if had[index] + has[index]]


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
