"""Printing an experiment's figures, and saving its plot."""

from statistics import mean, stdev

from unshift.files import atomic_output


def print_markdown(header, rows):
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_setting(subject, result):
    how = result.provenance
    method = "NPC at the paper's strength" if subject.fast else "PaperNPC"
    print(
        f"\n{result.corrupted.images:,} images of {how['data']} ({how['origin']}); NP-C is {method}; "
        f"{how['hardware']}, torch {how['versions']['torch']}."
    )


def over_models(values, sign=""):
    """The mean, with the standard deviation where there are several."""
    values = list(values)
    return f"{mean(values):{sign}.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def with_interval(score):
    return f"{score.gain:+.1f} ({score.low:+.1f} to {score.high:+.1f})"


def save_plot(figure, arguments):
    arguments.output.mkdir(parents=True, exist_ok=True)
    path = arguments.output / f"paper-{arguments.experiment}.png"
    with atomic_output(path) as partial:
        figure.savefig(partial, format="png", dpi=90, bbox_inches="tight", pil_kwargs={"optimize": True})
    print(f"Wrote {path}.")
