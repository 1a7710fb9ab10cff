"""`unshift label`"""

import webbrowser
from pathlib import Path
from threading import Thread
from typing import Annotated

from typer import Argument, BadParameter, Context, Option

from unshift.cli import inputs, options
from unshift.cli.console import Skipped, note, print_json, say
from unshift.errors import UnshiftError
from unshift.files import check_writable, exclusive, is_stdout
from unshift.words import counted

_OUTPUT = "The table of labels. If it exists, labelling goes on from it."
_REFERENCE = "The training images, in class folders. The page shows some of each class."
_TEACHER = "A Hugging Face id or folder, or none. May be repeated. Default: DINOv2 (0.1 GB, once)."


def label(
    context: Context,
    images: Annotated[str, Argument(metavar="IMAGES", help="The new images: a folder, or a file that lists them.")],
    model: options.Model,
    output: Annotated[Path, Option("--output", "-o", metavar="CSV", help=_OUTPUT)],
    reference: Annotated[str | None, Option("--reference", metavar="IMAGES", help=_REFERENCE)] = None,
    port: Annotated[
        int, Option("--port", metavar="N", min=0, max=65535, help="The page's port. Default: any free one.")
    ] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the link.")] = False,
    teacher: Annotated[list[str] | None, Option("--teacher", metavar="MODEL", help=_TEACHER)] = None,
    weights: options.Weights = None,
    classes: options.Classes = None,
    task: options.Task = None,
    mean: options.Mean = None,
    std: options.Std = None,
    size: options.Size = None,
    resize: options.Resize = None,
    pixel_max: options.PixelMax = None,
    device: options.Device = "auto",
    batch_size: options.BatchSize = 32,
    as_json: options.Json = False,
) -> None:
    """Label a few images on a page, for adapt to learn from.

    Opens a page on this machine, which asks about the images that matter most and shows the model's accuracy so far.
    Each answer is saved at once, and the same command continues. It ends with the command to run next.

    Example:
      unshift label this_week/ --model mine.safetensors --reference train/ -o labels.csv
      unshift label this_week/ --model mine.safetensors -o labels.csv --port 8123 --no-browser
    """
    if is_stdout(output):
        raise BadParameter("the labels need a file.", param_hint="--output")
    check_writable(output)

    from unshift.data.sources import open_images
    from unshift.drift.advice import ShellCall, Step
    from unshift.evidence.gathering import true_classes
    from unshift.labelling.pool import read_pool
    from unshift.labelling.server import listen, serve
    from unshift.labelling.session import Session, given_labels, new_classes
    from unshift.labelling.sheet import Sheet
    from unshift.models.sealed import Sealed

    def next_command(adds_classes: bool) -> str:
        call = ShellCall(
            [images],
            inputs.as_flags(**inputs.model_flags(context), device=None if device == "auto" else device),
            reference,
            labels=str(output),
            teacher=inputs.as_flags(teacher=teacher),
            keep_head=bool(reference and pool.examples is None),
            add_classes=adds_classes,
        )
        return call.commands(Step("check" if sealed else "adapt", ""))[0]

    def announce(link: str) -> None:
        note(f"Label the images at {link}\nEach answer is saved at once. Finish on the page, or press Ctrl-C.")
        if not no_browser:  # a browser in the terminal does not return
            Thread(target=webbrowser.open, args=[link], daemon=True).start()

    with exclusive(output), listen(port) as listener:
        opened, skipped = open_images(images, split="train").unlabelled(), Skipped()
        sheet = Sheet(output, opened.files or [str(index) for index in range(len(opened))])
        if sheet.gone and not sheet.answers:
            raise UnshiftError(f"{output} labels other images than those of {opened.name}; choose another output.")
        loaded = inputs.open_model(context, device=device).plain
        sealed = isinstance(loaded.module, Sealed)
        loaded.task.require_classifier()
        if loaded.task == "multilabel":
            raise UnshiftError("The page gives each image one class, and this model gives it several labels.")
        given = given_labels(sheet, loaded)
        pool = read_pool(
            loaded,
            opened,
            true_classes(loaded, opened, given, new_classes(given, loaded)),
            reference=open_images(reference, split="train") if reference else None,
            teacher=inputs.teachers(teacher),
            batch_size=batch_size,
            on_skip=skipped,
            progress=True,
        )
        skipped.report()
        session = Session(loaded, opened, sheet, pool, next_command)
        serve(session, listener, announce)

    session.advance()
    summary = session.summary()
    if as_json:
        print_json({"output": output, "skipped": list(skipped.reasons)} | summary)
    elif summary["command"]:
        say(f"{output} has {counted(summary['labels'], 'label')}. The model's accuracy is {summary['accuracy']}.")
        if sealed:
            say("This model can only be run. To adapt it, give adapt its PyTorch weights, and these --target-labels.")
        say(f"Next:\n  {summary['command']}")
    else:
        say("No image was labelled.")
