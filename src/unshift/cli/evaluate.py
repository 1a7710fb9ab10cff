"""`unshift evaluate`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Context, Option

from unshift.cli import inputs, options
from unshift.cli.console import Skipped, note, print_json, print_table, say
from unshift.files import beside, is_stdout

if TYPE_CHECKING:
    from unshift.evaluation.folders import FolderEvaluations
    from unshift.evaluation.result import Evaluation
    from unshift.evaluation.rows import Row

_IMAGES = (
    "A labelled folder or a list of files; mnist, usps, svhn, cifar10, mnist-c, cifar10-c or imagenet-c, as NAME or "
    "NAME:DIR; or the path of a corrupted set. Several give one table."
)
_MODEL = f"{options.MODEL_HELP} Repeat it to compare other models with the first."
_WEIGHTS = "Your weights for the --model before it: safetensors, or a PyTorch checkpoint."
_OUTPUT = "A report ending in .html, or the figures in .json; - sends the figures to stdout."
_METHODS = (
    "npc, paper-npc, bn-adapt, tent or plain. Repeat it for several. Default, for one model: npc, bn-adapt, tent."
)
_CORRUPTIONS = "A corruption, repeated for several; or all, or none. Default: the 15 that benchmarks score."
_ORDER = "sorted shows one corruption and severity at a time; mixed shuffles them together."
_SAMPLE = (
    "Use N images for each corruption and severity, other ones each time. Default: all, but a few of your own files "
    "unless --corruption, --severity or --limit is given."
)
_BATCH = "Images in each pass through the model. Default: Tent's, 64 for the imagenet suite and otherwise 200."
_LABELS = "A table of files and their labels. Several label the last IMAGES, in order. Default: class subfolders."
_MOST_CLASSES = 20


def evaluate(
    context: Context,
    images: Annotated[list[str], Argument(metavar="IMAGES...", help=_IMAGES)],
    model: Annotated[list[str], Option("--model", metavar="MODEL", help=_MODEL)],
    output: Annotated[Path | None, Option("--output", "-o", metavar="PATH", help=_OUTPUT)] = None,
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
    sample: Annotated[str | None, Option("--sample", metavar="N|all", help=_SAMPLE)] = None,
    strength: options.Strength = None,
    force: options.Force = False,
    prior: Annotated[
        float | None, Option("--prior", metavar="N", help="BN-adapt's prior. Default: the NP-C paper's for the suite.")
    ] = None,
    labels: Annotated[list[Path] | None, Option("--labels", metavar="CSV", help=_LABELS)] = None,
    file_column: options.FileColumn = None,
    label_column: options.LabelColumn = None,
    download: options.Download = False,
    weights: Annotated[list[Path] | None, Option("--weights", metavar="FILE", help=_WEIGHTS)] = None,
    classes: options.Classes = None,
    task: options.Task = None,
    mean: options.Mean = None,
    std: options.Std = None,
    size: options.Size = None,
    resize: options.Resize = None,
    pixel_max: options.PixelMax = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    batch_size: Annotated[int | None, Option("--batch-size", metavar="N", min=1, help=_BATCH)] = None,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Compare models, or measure whether a method helps one.

    Scores other models, NP-C, BN-adapt or Tent beside the plain model on the same labelled images, as given and under
    corruption, and opens with a verdict. With --output, a stopped run resumes when the command is given again.

    Example:
      unshift evaluate photos/ --model timm/resnet50.a1_in1k --corruption none -o report.html
      unshift evaluate test/ --model old.safetensors --model new.safetensors
      unshift evaluate test/ this_week/ --model old.safetensors --model new.safetensors
    """
    if len(labels or ()) > len(images):
        raise BadParameter("give at most one for each of IMAGES.", param_hint="--labels")
    count, tables = _sample(sample), [inputs.label_table(path, file_column, label_column) for path in labels or ()]
    tables = tables or [inputs.label_table(None, file_column, label_column)]

    from unshift import distributed, evaluation
    from unshift.evaluation.methods import DEFAULT_METHODS
    from unshift.evaluation.result import check_output

    if output is not None:
        check_output(output)
    loaded = inputs.open_models(context, calibration=calibration or "auto", device=device)
    settings: dict[str, Any] = {
        "methods": method or DEFAULT_METHODS,
        "severities": severity or None,
        "suite": suite,
        "order": order,
        "limit": limit,
        "sample": count,
        "batch_size": batch_size,
        "seed": seed,
        "resume": beside(output, ".resume"),
        "progress": True,
        "download": download,
        "strength": strength,
        "prior": prior,
        "force": force,
        "workers": workers,
        "distributed": True,
        "on_skip": Skipped(),
    }
    result: Evaluation | FolderEvaluations
    with distributed.job():
        if len(images) == 1:
            result = evaluation.evaluate(
                loaded, images[0], labels=tables[0], corruptions=corruption or "test", **settings
            )
        else:
            own = {folder: table for folder, table in zip(images[::-1], tables[::-1], strict=False) if table}
            result = evaluation.evaluate_folders(
                loaded, images, labels=own, corruptions=corruption or "none", **settings
            )
        if not distributed.is_main():
            return
    try:
        if output is not None:
            result.save(output)
        if output is not None and not is_stdout(output):
            note(f"Wrote {output}.")
    finally:  # hours of work are shown even if the disk is full
        _show(result, as_json and not is_stdout(output))


def _sample(text: str | None) -> int | Literal["all"] | None:
    if text is None or text == "all":
        return "all" if text else None
    if not text.isdecimal() or not int(text):
        raise BadParameter(f"{text!r} is not a number from 1, or all.", param_hint="--sample")
    return int(text)


def _show(result: "Evaluation | FolderEvaluations", as_json: bool) -> None:
    from unshift.evaluation.result import Evaluation

    if as_json:
        print_json(result.to_dict())
    elif isinstance(result, Evaluation):
        _print_tables(result)
    else:
        say(str(result))
    for remark in [*result.remarks(), *result.notes] if isinstance(result, Evaluation) else ():
        note(remark)
    skipped = Skipped()
    skipped.reasons = dict.fromkeys(result.skipped)
    skipped.report()


def _print_tables(result: "Evaluation") -> None:
    say(f"{result.verdict}\n")
    for place, (name, row) in enumerate(result.headline_rows.items()):
        cells = {method: _cells(result, row, method, timed=place == 0) for method in result.methods}
        heading = f"{name.capitalize()} ({row.images:,})"
        print_table(
            [heading, *cells["plain"]], ([result.shown[method], *own.values()] for method, own in cells.items())
        )
        say()
        if place == 0:
            _print_classes(result)
    for heading, rows in (("Top-1 by corruption", result.by_corruption), ("Top-1 by severity", result.by_severity)):
        if len(rows) > 1:
            lines = ([name, *(f"{score.top1:.1f}" for score in row.scores.values())] for name, row in rows.items())
            print_table([heading, *result.shown.values()], lines)
            say()
    how = result.provenance
    say(f"{how['model']}, weights {how['weights']}, on {how['data']} ({result.origin}).")
    say(f"Order {how['order']}, seed {how['seed']}; resets: {how['reset']}.")
    say(f"{', '.join(f'{name} {version}' for name, version in how['versions'].items())}; {how['hardware']}.")


def _cells(result: "Evaluation", row: "Row", method: str, timed: bool) -> dict[str, str]:
    score, summary, rival = row[method], result.methods[method], method in result.rivals
    cells = {
        "All labels right" if result.multilabel else "Top-1": f"{score.top1:.1f}",
        "Gain (95%)": f"{score.gain:+.1f} ({score.low:+.1f} to {score.high:+.1f})" if rival else "",
        "Balanced": f"{score.balanced:.1f}",
        "Macro F1": f"{score.f1:.1f}",
    }
    if row is result.corrupted:
        errors = {"mCE (15)": summary.mce, "mCE (19)": summary.mce_19}
        cells |= {name: f"{error:.1f}" for name, error in errors.items() if error is not None}
    return cells | ({"ms/image": f"{summary.ms_per_image:.2f}"} if timed else {})


def _print_classes(result: "Evaluation") -> None:
    from unshift.evaluation.wording import shortened

    shown = result.weakest_classes(_MOST_CLASSES)
    lines = (
        [shortened(name), f"{row.images:,}", *(f"{s.recall:.1f}" for s in row.scores.values())]
        for name, row in shown.items()
    )
    print_table(["Recall by class", "Images", *result.shown.values()], lines)
    if more := sum(row.images > 0 for row in result.by_class.values()) - len(shown):
        say(f"These are {result.baseline}'s weakest; the report and the JSON have the other {more:,}.")
    say()
