"""`unshift corrupt`: write corrupted copies of a folder of images."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from unshift.cli import inputs, options
from unshift.cli.console import Skipped, note, print_json
from unshift.words import counted

_LARGE_SIDE = 448  # twice ImageNet-C's


def corrupt(
    folder: Annotated[Path, Argument(metavar="IMAGES", help="A folder of clean images, read recursively.")],
    output: Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="A new or empty folder for the result.")],
    corruption: Annotated[
        list[str] | None, Option("--corruption", metavar="NAME", help="Repeat it for several. Default: all.")
    ] = None,
    severity: Annotated[
        list[int] | None, Option("--severity", metavar="1-5", help="Repeat it for several. Default: all.")
    ] = None,
    suite: Annotated[
        str | None,
        Option(
            "--suite", metavar="NAME", help="imagenet, cifar10 or mnist. Default: the one that fits the first image."
        ),
    ] = None,
    size: Annotated[
        int | None,
        Option("--size", metavar="N", min=1, max=2048, help="Scale and crop to NxN first. Default: keep each size."),
    ] = None,
    jpeg: Annotated[bool, Option("--jpeg", help="Write JPEG at quality 85, as ImageNet-C does, and not PNG.")] = False,
    labels: options.Labels = None,
    file_column: options.FileColumn = None,
    label_column: options.LabelColumn = None,
    pixel_max: options.PixelMax = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Write corrupted copies of a folder of images.

    Each goes to OUTPUT/CORRUPTION/SEVERITY/PATH, which `unshift evaluate` reads. One seed always gives the same bytes.

    Example:
      unshift corrupt photos/ -o photos-c/ --size 224 --corruption fog --severity 3
    """
    from unshift.data.datasets.generation import corrupt_folder

    skipped = Skipped()
    made = corrupt_folder(
        folder,
        output,
        suite=suite,
        names=corruption or (),
        severities=severity or (),
        size=size,
        jpeg=jpeg,
        labels=inputs.label_table(labels, file_column, label_column),
        pixel_max=pixel_max,
        seed=seed,
        workers=workers,
        on_skip=skipped,
        progress=True,
    )
    skipped.report()
    if size is None and made.largest_short_side > _LARGE_SIDE:
        note("Noise and blur fade when a model scales large images down; --size 224 corrupts them at its scale.")
    files = made.images * len(made.parts)
    note(f"Wrote {counted(files, 'file')} to {output}: {counted(made.images, 'image')}, the {made.suite} suite.")
    if as_json:
        summary = {"output": output, "suite": made.suite, "images": made.images, "files": files}
        print_json(summary | {"skipped": list(skipped.reasons)})
