"""Figures 2, 6 and 7: accuracy against batch size, corruption and the two lambdas."""

from statistics import mean

import numpy as np

import unshift
from benchmarks.paper.output import over_models, print_markdown, print_setting, save_plot
from benchmarks.paper.subjects import small_subjects
from unshift.evaluation.methods import PAPER
from unshift.reporting import figure_style, new_figure

BATCH_SIZES = (1, 2, 8, 32, 128)
STRENGTHS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4)


@figure_style()
def figure2(arguments):
    """Accuracy on MNIST-C against batch size, in sorted and mixed streams."""
    subjects, curves = small_subjects("mnist", arguments), {}
    for order in ("sorted", "mixed"):
        for size in BATCH_SIZES:
            results = [each.score(_batch_methods(each), order=order, batch_size=size) for each in subjects]
            for method in results[0].rivals:
                curves.setdefault((method, order), []).append(_top1(results, method))
    # Neither of these looks at the rest of its batch, so one run gives the whole line.
    results = [each.score({"NP-C": each.npc()}) for each in subjects]
    flat = {method: _top1(results, method) for method in ("plain", "NP-C")}

    figure = new_figure(7, 3.4)
    axes = figure.subplots()
    for method, top1 in flat.items():
        axes.axhline(top1, color="C0" if method == "plain" else "C1", label=f"{method}, any order")
    for (method, order), top1 in sorted(curves.items()):
        line, colour = "s-" if order == "sorted" else "^--", "C3" if method == "Tent" else "C2"
        axes.plot(BATCH_SIZES, top1, line, color=colour, ms=5, label=f"{method}, {order}")
    axes.set_xscale("log")
    axes.set_xticks(BATCH_SIZES, map(str, BATCH_SIZES))
    axes.minorticks_off()
    axes.set(xlabel="Images in a batch", ylabel="Top-1 accuracy (%)")
    figure.legend(loc="outside right upper")

    lines = curves | {(method, "any order"): [top1] * len(BATCH_SIZES) for method, top1 in flat.items()}
    rows = [[", ".join(key), *(f"{value:.1f}" for value in top1)] for key, top1 in sorted(lines.items())]
    print_markdown(["Batch size", *BATCH_SIZES], rows)
    print_setting(subjects[0], results[0])
    save_plot(figure, arguments)


@figure_style()
def figure6(arguments):
    """The gain of NP-C and BN-adapt on each corruption of CIFAR-10-C."""
    subjects = small_subjects("cifar10", arguments)
    results = [each.score({"NP-C": each.npc(), "BN-adapt": each.bn_adapt()}) for each in subjects]
    gains = {
        name: [mean(result.by_corruption[name][method].gain for result in results) for method in results[0].rivals]
        for name in results[0].by_corruption
    }
    names = sorted(gains, key=lambda name: gains[name][1] - gains[name][0])

    figure = new_figure(7, 3.6)
    axes, places = figure.subplots(), np.arange(len(names))
    for turn, method in enumerate(results[0].rivals):
        axes.bar(
            places + 0.4 * turn - 0.2, [gains[name][turn] for name in names], 0.4, color=f"C{turn + 1}", label=method
        )
    axes.set_xticks(places, names, rotation=50, ha="right", rotation_mode="anchor")
    axes.set(ylabel="Points over the plain model")
    axes.grid(axis="y")
    axes.legend(ncols=2)

    print_markdown(["Corruption", *results[0].rivals], [[name, *(f"{g:+.1f}" for g in gains[name])] for name in names])
    print_setting(subjects[0], results[0])
    save_plot(figure, arguments)


@figure_style()
def figure7(arguments):
    """Accuracy on CIFAR-10-C against lambda1 and lambda2.

    The correction depends on lambda1 * (1 - lambda2) alone, so the paper's three panels are one curve on three axes.
    """
    subjects = small_subjects("cifar10", arguments)
    results = [each.score({str(step): each.npc(step, 0) for step in STRENGTHS}, clean=True) for each in subjects]
    strengths, methods = [0, *STRENGTHS], list(results[0].methods)

    figure = new_figure(7, 3.8)
    axes, rows = figure.subplots(), []
    for turn, name in enumerate(("clean", "corrupted")):
        top1 = np.array([[getattr(result, name)[method].top1 for method in methods] for result in results])
        axes.plot(strengths, top1.mean(0), "o-", color=f"C{turn}", ms=4, label=name)
        axes.fill_between(strengths, top1.min(0), top1.max(0), color=f"C{turn}", alpha=0.15, linewidth=0)
        rows.append([name, *map(over_models, top1.T.tolist())])
    axes.set(xlabel="λ1 (1 - λ2)", ylabel="Top-1 accuracy (%)")
    axes.grid(axis="y")
    axes.legend()
    panels = {
        "(a) λ2, at λ1 = 0.5": lambda strength: 1 - strength / 0.5,
        "(b) λ1, at λ2 = 0.75": lambda strength: strength / 0.25,
        "(c) λ2, at λ1 = 1": lambda strength: 1 - strength,
    }
    for turn, (label, value_at) in enumerate(panels.items()):
        height = 1 + 0.13 * (2 - turn)
        top = axes.secondary_xaxis(height)
        top.set_xticks(strengths, [f"{value_at(strength):.2g}" for strength in strengths])
        axes.annotate(label, (1.01, height + 0.02), xycoords="axes fraction")

    print_markdown(["λ1 (1 - λ2)", *strengths], rows)
    print_setting(subjects[0], results[0])
    save_plot(figure, arguments)


def _batch_methods(subject):
    tent = unshift.Tent(subject.model, optimizer=PAPER["mnist"].tent_optimizer)
    return {"BN-adapt": subject.bn_adapt(pool=True), "Tent": tent}


def _top1(results, method):
    return mean(result.corrupted[method].top1 for result in results)
