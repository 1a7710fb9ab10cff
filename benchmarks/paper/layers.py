"""Figures 3 to 5: what the correction does at each layer."""

from dataclasses import replace

import numpy as np
import skimage.data
import torch

from benchmarks.paper.output import over_models, print_markdown, print_setting, save_plot
from benchmarks.paper.subjects import IMAGENET_MODELS, imagenet_subjects, small_subjects
from unshift.data.imageset import ImageSet
from unshift.data.loading import load_batches
from unshift.evaluation.selection import generate
from unshift.modules import placement
from unshift.reporting import figure_style, new_figure


@figure_style()
def figure3(arguments):
    """Wasserstein distance from clean to noisy activations at each layer, on CIFAR-10."""
    distances = []  # (batches of every model, without and with the correction, sites)
    for subject in small_subjects("cifar10", arguments):
        images = subject.data.clean.spread(arguments.sample)
        for clean, *noisy in _activations(subject, images, ("gaussian_noise", 5)):
            distances.append([np.stack([_wasserstein(clean[site], each[site]) for site in clean], 1) for each in noisy])
    plain, corrected = np.concatenate(distances, 1).mean(1)

    figure, sites = new_figure(7, 2.8), np.arange(1, len(plain) + 1)
    each, cumulative = figure.subplots(1, 2)
    for turn, (name, distance) in enumerate({"plain": plain, "NP-C": corrected}.items()):
        each.plot(sites, distance, "o-", ms=3, color=f"C{turn}", label=name)
        cumulative.plot(sites, distance.cumsum(), "o-", ms=3, color=f"C{turn}")
    for axes, label in ((each, "Distance from the clean image"), (cumulative, "Cumulative distance")):
        axes.set(xlabel="Layer", ylabel=label, xticks=sites[::3], ylim=(0, None))
    each.legend()

    spans = {"1 to 7": slice(7), "8 to 17": slice(7, 17), "all": slice(None)}
    sums = {name: (plain[span].sum(), corrected[span].sum()) for name, span in spans.items() if plain[span].size}
    rows = [[name, f"{old:.3f}", f"{new:.3f}", f"{new / old:.2f}"] for name, (old, new) in sums.items()]
    print_markdown(["Layers", "Plain", "NP-C", "Ratio"], rows)
    print(f"\n{len(images):,} test images under Gaussian noise of severity 5.")
    save_plot(figure, arguments)


@figure_style()
def figure4(arguments):
    """Accuracy on CIFAR-10-C against the number of corrected layers."""
    results = []
    for subject in small_subjects("cifar10", arguments):
        sites = list(subject.calibration.sites)
        results.append(subject.score({site: subject.npc(sites=sites[: at + 1]) for at, site in enumerate(sites)}))
    top1 = np.array([[score.top1 for score in result.corrupted.scores.values()] for result in results])

    figure, counts = new_figure(7, 2.6), range(len(sites) + 1)
    axes = figure.subplots()
    axes.plot(counts, top1.mean(0), "o-", ms=4, color="C1")
    axes.set(xlabel="Corrected layers, from the first", ylabel="Top-1 accuracy (%)", xticks=counts)
    axes.grid(axis="y")

    print_markdown(["Layers", *counts], [["Top-1", *map(over_models, top1.T.tolist())]])
    print_setting(subject, results[0])
    save_plot(figure, arguments)


@figure_style()
def figure5(arguments):
    """Activation maps and histograms of a ResNet-50, for a photo with its contrast reduced."""
    subject = next(imagenet_subjects(arguments, IMAGENET_MODELS[-1:]))
    photo = ImageSet("cat", 1, lambda index: skimage.data.chelsea())  # by Stefan van der Walt, CC0
    outputs = dict(zip(("clean", "plain", "NP-C"), next(_activations(subject, photo, ("contrast", 5))), strict=True))
    sites = list(outputs["clean"])
    sites = [sites[round(depth * (len(sites) - 1))] for depth in (0, 0.18, 0.43, 0.81)]

    figure, rows = new_figure(7, 5.2), []
    grid = figure.subplots(len(sites), 4, width_ratios=[1, 1, 1, 2.4])
    for (*pictures, histogram), site in zip(grid, sites, strict=True):
        values = {name: found[site][0].cpu() for name, found in outputs.items()}
        bins = np.linspace(0, np.quantile(values["clean"].numpy(), 0.999), 50)
        for axes, (name, value), colour in zip(pictures, values.items(), ("C2", "C0", "C1"), strict=True):
            axes.imshow(value.mean(0), cmap="gray")
            axes.set(xticks=[], yticks=[], frame_on=False, title=name if site == sites[0] else "")
            histogram.hist(value.flatten().numpy(), bins, histtype="step", log=True, color=colour, label=name)
        histogram.yaxis.set_major_formatter("{x:,.0f}")
        pictures[0].set_ylabel(site, fontsize=8)
        distances = [_wasserstein(outputs["clean"][site], outputs[name][site]) for name in ("plain", "NP-C")]
        rows.append([site, *(f"{distance.item():.3f}" for distance in distances)])
    grid[0, -1].legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), columnspacing=1)

    print_markdown(["Distance from the clean photo's activations", "Plain", "NP-C"], rows)
    save_plot(figure, arguments)


@torch.no_grad()
def _activations(subject, images, part):
    """For each batch, every site's output: on the clean images, and on the corrupted ones without and with NP-C."""
    preprocessing, device = subject.classifier.preprocessing, placement(subject.model)[0]
    corrupted = generate(images, preprocessing, suite=subject.data.suite, seed=0).parts[part]
    plain, corrected = replace(subject, fast=False).npc(0), subject.npc()
    for clean, shifted in zip(*(load_batches(each, preprocessing, 50) for each in (images, corrupted)), strict=True):
        runs = ((plain, clean), (plain, shifted), (corrected, shifted))
        yield [site_outputs(module, batch.inputs.to(device)) for module, batch in runs]


@torch.no_grad()
def site_outputs(module, batch):
    """The activations of each call on maps or tokens, after its correction if it has one."""
    outputs = {}

    def record_visits(_, args):
        def visit(name, value, activation):
            result = args[0](name, value, activation)
            if result.ndim > 2:
                outputs[name] = result.clone()
            return result

        return visit, *args[1:]

    with module._interceptor.register_forward_pre_hook(record_visits):
        module(batch)
    return outputs


def _wasserstein(one, other):
    """The paper's Eq. 10 with r = 1 for each image, divided by the number of values so that layers compare."""
    return np.abs(np.sort(one.flatten(1).cpu().numpy()) - np.sort(other.flatten(1).cpu().numpy())).mean(1)
