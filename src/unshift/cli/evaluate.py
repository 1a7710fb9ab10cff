"""`unshift evaluate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from unshift.cli import inputs, options
from unshift.cli.console import Skipped, note, print_json, print_table, say
from unshift.errors import UnshiftError

if TYPE_CHECKING:
    from unshift.data.datasets import CorruptedSet
    from unshift.data.imageset import ImageSet
    from unshift.evaluation.result import Evaluation
    from unshift.models.model import Model

_IMAGES = (
    "A labelled folder; mnist, usps, svhn, cifar10, mnist-c, cifar10-c or imagenet-c, as NAME or NAME:DIR; "
    "or the path of a corrupted set."
)
_METHODS = "npc, paper-npc, bn-adapt, tent or plain. Repeat it for several. Default: npc, bn-adapt and tent."
_CORRUPTIONS = "A corruption, repeated for several; or all, or none. Default: the 15 that benchmarks score."
_ORDER = "sorted shows one corruption and severity at a time; mixed shuffles them together."
_SAMPLE = "Use N images for each corruption and severity, other ones each time. Much quicker."
_BATCH = "Images in each pass through the model. Default: Tent's, 64 for the imagenet suite and otherwise 200."


def evaluate(
    images: Annotated[str, Argument(metavar="IMAGES", help=_IMAGES)],
    model: options.Model,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="PATH", help="A report ending in .html, or figures in .json.")
    ] = None,
    calibration: options.CalibrationFile = None,
    method: Annotated[list[str] | None, Option("--method", metavar="NAME", help=_METHODS)] = None,
    corruption: Annotated[list[str] | None, Option("--corruption", metavar="NAME", help=_CORRUPTIONS)] = None,
    severity: Annotated[
        list[int] | None, Option("--severity", metavar="1-5", help="Repeat it for several. Default: all.")
    ] = None,
    suite: Annotated[
        str | None,
        Option("--suite", metavar="NAME", help="imagenet, cifar10 or mnist. Default: the one that fits the model."),
    ] = None,
    order: Annotated[str, Option("--order", metavar="NAME", help=_ORDER)] = "sorted",
    limit: options.Limit = None,
    sample: Annotated[int | None, Option("--sample", metavar="N", min=1, help=_SAMPLE)] = None,
    strength: options.Strength = None,
    prior: Annotated[
        float | None, Option("--prior", metavar="N", help="BN-adapt's prior. Default: the NP-C paper's for the suite.")
    ] = None,
    labels: options.Labels = None,
    download: options.Download = False,
    weights: options.Weights = None,
    mean: options.Mean = None,
    std: options.Std = None,
    size: options.Size = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    batch_size: Annotated[int | None, Option("--batch-size", metavar="N", min=1, help=_BATCH)] = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Measure whether NP-C, BN-adapt or Tent helps a model.

    Scores each beside the plain model on the same labelled images, as they are and under corruption. With --output,
    a stopped run resumes when the same command is given again.

    Example:
      unshift evaluate photos/ --model timm/resnet50.a1_in1k --sample 20 -o report.html
    """
    from unshift import distributed
    from unshift.evaluation.comparison import Protocol, compare
    from unshift.evaluation.methods import DEFAULT_METHODS
    from unshift.evaluation.result import check_output
    from unshift.evaluation.runner import Execution
    from unshift.evaluation.selection import for_classifier

    if output is not None:
        check_output(output)
        inputs.protect_inputs(output, model, weights, calibration, labels)
    source = _open_source(images, labels, download)
    found = inputs.find_calibration(calibration, model, weights)
    classifier = inputs.open_classifier(model, weights, mean, std, size, device=device, calibration=found)
    data = for_classifier(source, classifier, suite=suite, seed=seed)
    methods, corruptions = method or DEFAULT_METHODS, corruption or "test"
    protocol = Protocol(methods, corruptions, severity, order, limit, sample, batch_size, strength, prior, seed)
    resume = None if output is None else output.with_name(f"{output.name}.resume")

    with distributed.job():
        if distributed.is_main() and not (sample or limit or corruption or severity):
            note("Scoring every image under every corruption; --sample 20 gives a first answer much sooner.")
        execution = Execution(resume, workers, distributed=True, on_skip=Skipped(), progress=distributed.is_main())
        result = compare(_named(classifier, model, weights), data, found, protocol, execution)
    if result is None:
        return
    try:
        if output is not None:
            result.save(output)
            note(f"Wrote {output}.")
    finally:  # hours of work are shown even if the disk is full
        _show(result, as_json)


def _open_source(source: str, labels: Path | None, download: bool) -> "ImageSet | CorruptedSet":
    from unshift.data.datasets import BENCHMARKS, find_corrupted, open_benchmark

    name, folder = inputs.name_and_folder(source)
    if Path(source).exists():
        stored = find_corrupted(source)
    elif name in BENCHMARKS:
        stored = open_benchmark(name, folder, download=download, progress=True)
    else:
        stored = None
    if stored is None:
        return inputs.open_images(source, labels=labels, download=download)
    if labels is not None:
        raise UnshiftError(f"The corrupted set {stored.name} has its own labels; leave out the label file.")
    return stored


def _named(classifier: "Model", model: str, weights: Path | None) -> "Model":
    """The classifier under a name that says which weights it has."""
    file = weights or Path(model)
    return classifier.replace(name=f"{classifier.name} ({file.name})") if file.is_file() else classifier


def _show(result: "Evaluation", as_json: bool) -> None:
    for remark in [*(f"{name} was left out: {why}" for name, why in result.not_applicable.items()), *result.notes]:
        note(remark)
    skipped = Skipped()
    skipped.reasons = dict.fromkeys(result.skipped)
    skipped.report()
    if as_json:
        print_json(result.to_dict())
        return
    for heading, rows in (("Top-1 by corruption", result.by_corruption), ("Top-1 by severity", result.by_severity)):
        if len(rows) > 1:
            cells = ([name, *(f"{score.top1:.1f}" for score in row.scores.values())] for name, row in rows.items())
            print_table([heading, *result.methods], cells)
            say()
    columns = {name: _summary_cells(result, name) for name in result.methods}
    print_table(["Method", *dict(columns["plain"])], ([name, *dict(cells).values()] for name, cells in columns.items()))
    how = result.provenance
    counts = " and ".join(f"{row.images:,} {name}" for name, row in result.headline_rows.items())
    say(f"\n{how['model']}, weights {how['weights']}, on {counts} images of {how['data']} ({how['origin']}).")
    say(f"Order {how['order']}, seed {how['seed']}; resets: {how['reset']}.")
    say(f"{', '.join(f'{name} {version}' for name, version in how['versions'].items())}; {how['hardware']}.")


def _summary_cells(result: "Evaluation", method: str) -> list[tuple[str, str]]:
    cells, summary = [], result.methods[method]
    for name, row in result.headline_rows.items():
        score = row[method]
        gain = f"{score.gain:+.1f} ({score.low:+.1f} to {score.high:+.1f})" if method in result.rivals else ""
        cells += [(name.capitalize(), f"{score.top1:.1f}"), (f"{name.capitalize()} gain (95%)", gain)]
    errors = {"mCE (15)": summary.mce, "mCE (19)": summary.mce_19}
    cells += [(name, f"{error:.1f}") for name, error in errors.items() if error is not None]
    return [*cells, ("ms/image", f"{summary.ms_per_image:.2f}")]
