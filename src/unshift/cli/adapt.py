"""`unshift adapt`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Context, Option

from unshift.cli import inputs, options
from unshift.cli.console import Skipped, note, print_json, say
from unshift.files import is_stdout

_DATA = "A folder, or mnist, usps, svhn or cifar10, as NAME or NAME:DIR."

#: The headings of --help, each with its options. The others come first.
GROUPS = {
    "The model": "weights classes task mean std size resize pixel_max",
    "What it learns from": "teacher describe trust_names labels file_column label_column new_head limit download",
    "Training": "method target_epochs learning_rate batch_size seed device",
    "Testing": "test test_labels",
    "ADDA, and a LeNet for it": "refine align steps refine_steps norm epochs",
}


def adapt(
    context: Context,
    images: Annotated[
        list[str],
        Argument(metavar="[SOURCE] TARGET", help=f"The new images, after any like those that the model knows. {_DATA}"),
    ],
    output: options.Output,
    model: options.Model = "lenet",
    weights: options.Weights = None,
    classes: options.Classes = None,
    task: options.Task = None,
    target_labels: Annotated[
        Path | None, Option("--target-labels", metavar="CSV", help="Labels for a few of TARGET's images.")
    ] = None,
    add_classes: Annotated[
        bool, Option("--add-classes", help="Give the model an output for each of those labels that it lacks.")
    ] = False,
    method: Annotated[
        str, Option("--method", metavar="NAME", help="auto, plain, pooled-bn, adda, self-training or teacher.")
    ] = "auto",
    teacher: Annotated[
        list[str] | None,
        Option(
            "--teacher",
            metavar="MODEL",
            help="A Hugging Face id or folder, or none. May be repeated. Default: SigLIP and DINOv2 (0.9 GB, once).",
        ),
    ] = None,
    describe: options.Describe = None,
    trust_names: options.TrustNames = False,
    target_epochs: Annotated[
        int | None,
        Option("--target-epochs", metavar="N", min=1, help="Passes over TARGET. Default: to suit the model."),
    ] = None,
    new_head: Annotated[
        bool | None,
        Option(
            "--new-head/--keep-head",
            help="Fit a head to the classes of SOURCE first. Default: only for a stock ImageNet model.",
        ),
    ] = None,
    norm: Annotated[
        str | None,
        Option("--norm", metavar="KIND", help="For a new LeNet: batch (default), with dropout, or none."),
    ] = None,
    epochs: Annotated[
        int | None,
        Option("--epochs", metavar="N", min=1, help="For a new LeNet. Default: about 75,000 images' worth."),
    ] = None,
    refine: Annotated[
        bool | None, Option("--refine/--no-refine", help="Follow ADDA with self-training (default).")
    ] = None,
    align: Annotated[
        str | None,
        Option("--align", metavar="LAYER", help="What ADDA's discriminator reads: features (default) or logits."),
    ] = None,
    steps: Annotated[
        int | None, Option("--steps", metavar="N", min=0, help="ADDA's adversarial steps. Default: to suit the model.")
    ] = None,
    refine_steps: Annotated[
        int | None, Option("--refine-steps", metavar="N", min=0, help="ADDA's self-training steps. Default: likewise.")
    ] = None,
    learning_rate: Annotated[
        float | None, Option("--learning-rate", metavar="X", help="For all training on TARGET. Default: likewise.")
    ] = None,
    batch_size: Annotated[
        int | None, Option("--batch-size", metavar="N", min=2, help="Target images in a step. Default: likewise.")
    ] = None,
    labels: Annotated[
        Path | None, Option("--labels", metavar="CSV", help="A table that labels SOURCE. Default: class subfolders.")
    ] = None,
    file_column: options.FileColumn = None,
    label_column: options.LabelColumn = None,
    test: Annotated[
        str | None, Option("--test", metavar="IMAGES", help="Labelled target images, to report accuracy at the end.")
    ] = None,
    test_labels: Annotated[
        Path | None, Option("--test-labels", metavar="CSV", help="As --labels, for the test images.")
    ] = None,
    report: Annotated[
        Path | None, Option("--report", metavar="FILE", help="The HTML report. Default: the output's name with .html.")
    ] = None,
    mean: options.Mean = None,
    std: options.Std = None,
    size: options.Size = None,
    resize: options.Resize = None,
    pixel_max: options.PixelMax = None,
    limit: options.Limit = None,
    download: options.Download = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Make a model work on images from a new domain.

    With the training images as SOURCE, one model serves both sites. A few labels help most. Writes a weights
    file that --model takes in the other commands, and an HTML report. If the run is stopped, the same command resumes
    it. With a SOURCE and without --model, a LeNet is trained on it and adapted with ADDA. ADDA's own flags choose
    --method adda.

    Example:
      unshift adapt train/ this_week/ --model mine.safetensors -o adapted.safetensors
      unshift adapt shop/ webcam/ --model timm/resnet18.a1_in1k -o webcam.safetensors
      unshift adapt mnist usps --test usps --download -o usps.safetensors
    """
    from_scratch = model == "lenet" and weights is None
    if len(images) > 2:
        raise BadParameter("give one folder or two.", param_hint="[SOURCE] TARGET")
    if from_scratch and len(images) == 2 and (mean or std or size or resize or classes or task):
        raise BadParameter(
            "a new LeNet takes 28x28 grey pixels in 0..1, and the classes of SOURCE.",
            param_hint="--mean, --std, --size, --resize, --classes and --task",
        )
    if not from_scratch and (norm or epochs):
        raise BadParameter("they apply only to a LeNet that is trained here.", param_hint="--norm and --epochs")
    if test_labels and not test:
        raise BadParameter("it needs --test.", param_hint="--test-labels")
    if labels and len(images) == 1:
        raise BadParameter("it labels SOURCE; for TARGET, use --target-labels.", param_hint="--labels")
    descriptions = inputs.descriptions(describe)
    if not (labels or target_labels or test_labels):
        inputs.label_table(None, file_column, label_column)
    labelled, few, tested = (
        path and inputs.label_table(path, file_column, label_column) for path in (labels, target_labels, test_labels)
    )
    report = report or (None if is_stdout(output) else output.with_suffix(".html"))
    inputs.protect_inputs(output, model, weights)
    adda_options = {"refine": refine, "align": align, "steps": steps, "refine_steps": refine_steps}

    from unshift import adaptation, distributed
    from unshift.data.sources import open_images

    *source, target = (open_images(each, split="train", download=download) for each in images)
    skipped = Skipped()
    with distributed.job():
        result = adaptation.adapt(
            adaptation.NewLeNet(norm or "batch", epochs, pixel_max)
            if from_scratch
            else inputs.open_model(context, device=device),
            target,
            source=source[0] if source else None,
            source_labels=labelled,
            target_labels=few,
            teacher=inputs.teachers(teacher),
            method=method,
            seed=seed,
            descriptions=descriptions,
            trust_names=trust_names,
            add_classes=add_classes,
            new_head=new_head,
            test=open_images(test, download=download) if test else None,
            test_labels=tested,
            limit=limit,
            epochs=target_epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            adda_options={name: value for name, value in adda_options.items() if value is not None},
            output=output,
            report=report,
            device=device,
            on_skip=skipped,
            distributed=True,
            progress=distributed.is_main(),
        )
        skipped.merge()
        if not distributed.is_main():
            return

    summary = result.to_dict()
    skipped.report()
    for problem in summary["warnings"]:
        note(f"Warning: {problem}")
    note(f"Wrote the model to {output}{f', and the report to {report}' if report else ''}.")
    if as_json:
        print_json({"output": output, "report": report, "seed": seed, "skipped": list(skipped.reasons)} | summary)
    else:
        say(str(result))
