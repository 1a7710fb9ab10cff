"""`unshift check`"""

from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Exit, Option

from unshift.cli import inputs, options
from unshift.cli.console import Skipped, note, print_json, say
from unshift.files import check_writable, is_stdout
from unshift.words import counted

DRIFT_EXIT_CODE, UNKNOWN_EXIT_CODE = 3, 4

_IMAGES = "The new images: one or more folders, or a text file that lists them. Only --save-reference goes without."
_MODEL = f"{options.MODEL_HELP} Default: none, and the teacher's small encoder stands in."
_HISTORY = "Add this run to a file, and judge it with the earlier ones: slow drift shows, and false alarms are rare."
_FAIL = f"Exit with code {DRIFT_EXIT_CODE} if the images have drifted, and {UNKNOWN_EXIT_CODE} if that is not known."
_REFERENCE = "Images like those that the model was trained on, or a file from --save-reference."
_SAVE = "Write what later checks need of --reference, so that its images need not be kept."
_TEACHER = "A Hugging Face id or folder; none gives the verdict alone. Default: SigLIP and DINOv2 (0.9 GB, once)."
_TO_LABEL = "Write the N images most worth labelling to a CSV, to fill in for --labels and adapt's --target-labels."
_TABLE = "Where to write that CSV. Default: to-label.csv, with a number if that exists."


def check(
    context: Context,
    images: Annotated[list[str] | None, Argument(metavar="IMAGES...", help=_IMAGES)] = None,
    model: Annotated[str | None, Option("--model", metavar="MODEL", help=_MODEL)] = None,
    reference: Annotated[str | None, Option("--reference", metavar="IMAGES|FILE", help=_REFERENCE)] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="PATH", help="Write the report, as .html or .json; - is stdout.")
    ] = None,
    labels: Annotated[
        Path | None, Option("--labels", metavar="CSV", help="Labels for some of the images. They narrow the range.")
    ] = None,
    file_column: options.FileColumn = None,
    label_column: options.LabelColumn = None,
    to_label: Annotated[int | None, Option("--to-label", metavar="N", min=1, max=1000, help=_TO_LABEL)] = None,
    table: Annotated[Path | None, Option("--to-label-file", metavar="CSV", help=_TABLE)] = None,
    save_reference: Annotated[Path | None, Option("--save-reference", metavar="FILE", help=_SAVE)] = None,
    history: Annotated[Path | None, Option("--history", metavar="FILE", help=_HISTORY)] = None,
    date: Annotated[
        datetime | None,
        Option(
            "--date", metavar="YYYY-MM-DD", formats=["%Y-%m-%d"], help="Of this run in the history. Default: today."
        ),
    ] = None,
    fail_on_drift: Annotated[bool, Option("--fail-on-drift", help=_FAIL)] = False,
    teacher: Annotated[list[str] | None, Option("--teacher", metavar="MODEL", help=_TEACHER)] = None,
    describe: options.Describe = None,
    trust_names: options.TrustNames = False,
    weights: options.Weights = None,
    classes: options.Classes = None,
    task: options.Task = None,
    mean: options.Mean = None,
    std: options.Std = None,
    size: options.Size = None,
    resize: options.Resize = None,
    pixel_max: options.PixelMax = None,
    device: options.Device = "auto",
    batch_size: Annotated[
        int | None, Option("--batch-size", metavar="N", min=1, help="Images in a pass. Default: 16, and more on a GPU.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Say whether images have drifted, what that costs, and what to do.

    Needs no labels. Prints the verdict, the model's likely accuracy where there are grounds, and the next command.

    Example:
      unshift check this_week/ --model mine.safetensors --reference train/ -o check.html
      unshift check --model mine.safetensors --reference train/ --save-reference reference.safetensors
      unshift check today/ --model mine.safetensors --reference reference.safetensors --history history.jsonl
    """
    if not images and (not save_reference or history or output or labels or to_label or fail_on_drift):
        raise BadParameter("give the folder to check.", param_hint="IMAGES")
    if reference is None and (save_reference or fail_on_drift):
        raise BadParameter(
            "it needs --reference.", param_hint="--save-reference" if save_reference else "--fail-on-drift"
        )
    if date and not history:
        raise BadParameter("it needs --history.", param_hint="--date")
    given = [name for name, value in inputs.model_flags(context).items() if value is not None and name != "pixel_max"]
    if model is None and given:
        raise BadParameter("it needs --model.", param_hint=f"--{given[0]}")
    if table and not to_label:
        raise BadParameter("it needs --to-label.", param_hint="--to-label-file")
    descriptions = inputs.descriptions(describe)
    written = [path.resolve() for path in (output, table, save_reference, history) if path]
    if is_stdout(table) or is_stdout(save_reference) or len(set(written)) < len(written):
        raise BadParameter(
            "each needs a file of its own.", param_hint="-o, --history, --to-label-file and --save-reference"
        )
    labelled = inputs.label_table(labels, file_column, label_column)

    from unshift import distributed, drift
    from unshift.devices import resolve_device
    from unshift.drift.advice import ShellCall, free_name
    from unshift.drift.no_model import stand_in
    from unshift.drift.reference import FORMAT, is_saved
    from unshift.drift.result import require_one_label, result_kind
    from unshift.drift.to_label import EMPTY_TABLE

    table = table or (Path(free_name("to-label.csv")) if to_label else None)
    for path, kind in ((output, output and result_kind(output)), (table, EMPTY_TABLE), (save_reference, FORMAT.output)):
        if path and kind:
            check_writable(path, kind)
    teachers, skipped = inputs.teachers(teacher), Skipped()
    loaded = inputs.open_any_model(context, device) if model else stand_in(teachers, resolve_device(device), pixel_max)
    if to_label:
        require_one_label(loaded.task)

    with distributed.job():
        is_main = distributed.is_main()
        reading: dict[str, Any] = {"batch_size": batch_size, "on_skip": skipped, "progress": is_main}
        if images:
            result = drift.check(
                loaded,
                images[0] if len(images) == 1 else images,
                reference=reference,
                labels=labelled,
                teacher=teachers,
                descriptions=descriptions,
                trust_names=trust_names,
                history=history,
                date=date,
                distributed=True,
                **reading,
            )
        skipped.merge()
    if not is_main:
        return
    if not images:
        assert reference is not None
        assert save_reference is not None
        drift.save_reference(loaded, reference, save_reference, **reading)
        skipped.report()
        note(f"Wrote the reference to {save_reference}.")
        if as_json:
            print_json({"saved_reference": save_reference, "skipped": list(skipped.reasons)})
        return

    call = ShellCall(
        images,
        inputs.as_flags(**inputs.model_flags(context), device=None if device == "auto" else device),
        reference,
        is_saved(reference),
        str(labels) if labels else None,
        inputs.as_flags(file_column=file_column, label_column=label_column),
        inputs.as_flags(teacher=teacher, describe=describe) + ["--trust-names"] * trust_names,
        str(table) if table else None,
        result.call.keep_head,
        result.call.add_classes,
    )
    result = replace(result, call=call)

    if save_reference:
        result.save_reference(save_reference)
        note(f"Wrote the reference to {save_reference}.")
    if table and to_label:
        count = counted(len(result.save_to_label(table, to_label)), "image")
        note(f"Wrote {count} to {table}. Fill in its labels, and pass it as --labels or as adapt's --target-labels.")
    skipped.report()
    if output:
        result.save(output)
        note(f"Wrote the report to {output}.")
    if as_json:
        files = {"output": output, "to_label": table, "saved_reference": save_reference}
        print_json(result.to_dict(portable=False) | files | {"skipped": list(skipped.reasons)})
    else:
        say(str(result))
    if fail_on_drift and result.drifted is not False:
        raise Exit(DRIFT_EXIT_CODE if result.drifted else UNKNOWN_EXIT_CODE)
