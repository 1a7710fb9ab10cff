"""`unshift train`"""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from unshift.cli import inputs, options
from unshift.cli.console import Skipped, counted, note, print_json
from unshift.files import check_writable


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
    epochs: Annotated[
        int | None,
        Option("--epochs", metavar="N", min=1, help="Default: the paper's. The rate's decays move with it."),
    ] = None,
    learning_rate: Annotated[
        float | None, Option("--learning-rate", metavar="X", help="Default: 0.1 for resnet20, 0.001 for lenet.")
    ] = None,
    labels: options.Labels = None,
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
    check_writable(output)
    inputs.protect_inputs(output, labels)

    from unshift.devices import resolve_device
    from unshift.models.weights import save_classifier
    from unshift.training.from_scratch import train_classifier

    target, skipped, state = resolve_device(device), Skipped(), output.with_name(f"{output.name}.resume")
    opened = inputs.open_images(images, split="train", labels=labels, download=download, limit=limit)
    if state.exists():
        note(f"Resuming from {state}.")
    trained = train_classifier(
        model,
        opened,
        target,
        norm=norm,
        epochs=epochs,
        learning_rate=learning_rate,
        batch_size=batch_size,
        seed=seed,
        resume=state,
        on_skip=skipped,
        progress=True,
    )
    save_classifier(trained.classifier, output)
    state.unlink()

    skipped.report()
    note(
        f"Trained {model} on {counted(trained.images, 'image')} for {counted(trained.recipe.epochs, 'epoch')} into "
        f"{output}; it got {trained.history[-1]['accuracy']:.1%} of the last epoch's training images right."
    )
    if as_json:
        summary = {"output": output, "images": trained.images, "seed": seed, "skipped": list(skipped.reasons)}
        print_json(summary | {"recipe": asdict(trained.recipe), "history": trained.history})
