"""`unshift train`"""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from unshift.cli import inputs, options
from unshift.cli.console import Skipped, note, print_json
from unshift.files import beside
from unshift.words import counted


def train(
    images: Annotated[
        str,
        Argument(metavar="IMAGES", help="A labelled folder, or mnist, usps, svhn or cifar10, as NAME or NAME:DIR."),
    ],
    output: options.Output,
    model: Annotated[str, Option("--model", metavar="MODEL", help="resnet20 or lenet.")] = "resnet20",
    norm: Annotated[
        str | None,
        Option("--norm", metavar="KIND", help="For resnet20, batch (default) or group. For lenet, none or batch."),
    ] = None,
    optimizer: Annotated[
        str, Option("--optimizer", metavar="KIND", help="paper, or muon, which needs far fewer epochs.")
    ] = "paper",
    epochs: Annotated[
        int | None,
        Option("--epochs", metavar="N", min=1, help="Default: the paper's. The rate's decays move with it."),
    ] = None,
    learning_rate: Annotated[
        float | None,
        Option("--learning-rate", metavar="X", help="Default: 0.1 for resnet20, 0.001 for lenet, 0.02 with muon."),
    ] = None,
    labels: options.Labels = None,
    file_column: options.FileColumn = None,
    label_column: options.LabelColumn = None,
    task: Annotated[
        str, Option("--task", metavar="KIND", help="multiclass, or multilabel for several labels an image.")
    ] = "multiclass",
    pixel_max: options.PixelMax = None,
    limit: options.Limit = None,
    download: options.Download = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    batch_size: options.BatchSize = 128,
    as_json: options.Json = False,
) -> None:
    """Train one of the papers' small models from scratch.

    Writes a weights file that --model takes in the other commands. If the run is stopped, the same command resumes it
    from OUTPUT.resume and ends with the same weights.

    Example:
      unshift train cifar10 --download --model resnet20 --norm group --epochs 30 -o resnet20.safetensors
    """
    table, skipped = inputs.label_table(labels, file_column, label_column), Skipped()

    from unshift import training

    if (state := beside(output, ".resume")) and state.exists():
        note(f"Resuming from {state}.")
    trained = training.train(
        images,
        model,
        output=output,
        labels=table,
        task=task,
        norm=norm,
        optimizer=optimizer,
        epochs=epochs,
        learning_rate=learning_rate,
        batch_size=batch_size,
        pixel_max=pixel_max,
        limit=limit,
        download=download,
        seed=seed,
        device=device,
        on_skip=skipped,
        progress=True,
    )
    skipped.report()
    note(
        f"Trained {model} on {counted(trained.images, 'image')} for {counted(trained.recipe.epochs, 'epoch')} into "
        f"{output}; it got {trained.history[-1]['accuracy']:.1%} of the last epoch's training images right."
    )
    if as_json:
        summary = {"output": output, "images": trained.images, "seed": seed, "skipped": list(skipped.reasons)}
        print_json(summary | {"recipe": asdict(trained.recipe), "history": trained.history})
