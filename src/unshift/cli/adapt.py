"""`unshift adapt`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from unshift.cli import inputs, options
from unshift.cli.console import Skipped, counted, note, print_json, print_table
from unshift.errors import UnshiftError
from unshift.files import check_writable

_DATA = "A folder, or mnist, usps, svhn or cifar10, as NAME or NAME:DIR."


def adapt(
    source: Annotated[str, Argument(metavar="SOURCE", help=f"The images that the model knows. {_DATA}")],
    target: Annotated[str, Argument(metavar="TARGET", help="Images from the new domain. Their labels are never used.")],
    output: options.Output,
    model: options.Model = "lenet",
    weights: options.Weights = None,
    new_head: Annotated[
        bool | None,
        Option(
            "--new-head/--keep-head",
            help="Fit a head to the classes of SOURCE first. Default: if it has classes that the model lacks.",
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
    refine: Annotated[bool, Option("--refine/--no-refine", help="Follow ADDA with self-training.")] = True,
    align: Annotated[
        str, Option("--align", metavar="LAYER", help="What the discriminator reads: features or logits.")
    ] = "features",
    steps: Annotated[
        int | None, Option("--steps", metavar="N", min=0, help="Adversarial steps. Default: to suit the model.")
    ] = None,
    refine_steps: Annotated[
        int | None, Option("--refine-steps", metavar="N", min=0, help="Self-training steps. Default: likewise.")
    ] = None,
    learning_rate: Annotated[
        float | None, Option("--learning-rate", metavar="X", help="The encoder's, in both stages. Default: likewise.")
    ] = None,
    batch_size: Annotated[
        int | None, Option("--batch-size", metavar="N", min=2, help="Target images in a step. Default: likewise.")
    ] = None,
    labels: options.Labels = None,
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
    limit: options.Limit = None,
    download: options.Download = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Adapt a model to an unlabelled domain, with ADDA.

    Without --model, a LeNet is first trained on the labelled SOURCE. Writes a weights file that --model takes in the
    other commands, and an HTML report. If the run is stopped, the same command resumes it.

    Example:
      unshift adapt mnist usps --test usps --download -o usps.safetensors
      unshift adapt shop/ webcam/ --model timm/resnet18.a1_in1k -o webcam.safetensors
    """
    from_scratch = model == "lenet" and weights is None
    if from_scratch and (mean or std or size):
        raise BadParameter("a new LeNet takes 28x28 grey pixels in 0..1.", param_hint="--mean, --std and --size")
    if not from_scratch and (norm or epochs):
        raise BadParameter("they apply only to a LeNet that is trained here.", param_hint="--norm and --epochs")
    if test_labels and not test:
        raise BadParameter("it needs --test.", param_hint="--test-labels")
    check_writable(output)
    report = report or output.with_suffix(".html")
    check_writable(report)
    for path in (output, report):
        inputs.protect_inputs(path, model, weights, labels, test_labels)
    if report.resolve() == output.resolve():
        raise UnshiftError(f"The weights and the report cannot both be written to {output}.")

    from unshift.adaptation.diagnosis import describe, diagnose
    from unshift.adaptation.domains import require_enough
    from unshift.adaptation.report import write_report
    from unshift.adaptation.schedule import check_options
    from unshift.adaptation.selection import chosen_checkpoint
    from unshift.adaptation.source import has_other_classes, train_lenet, with_new_head
    from unshift.adaptation.whole_model import adapt_classifier, features_of, load_domain, run_on_labelled
    from unshift.data.folder import require_labels
    from unshift.data.labels import match_labels
    from unshift.devices import resolve_device
    from unshift.models.loading import count_outputs
    from unshift.models.weights import save_classifier
    from unshift.reporting.environment import hardware, versions

    check_options(align=align, learning_rate=learning_rate)
    place, skipped = resolve_device(device), Skipped()
    source_set = inputs.open_images(source, split="train", labels=labels, download=download, limit=limit)
    target_set = inputs.open_images(target, split="train", download=download, limit=limit)
    require_enough("source", len(source_set))
    require_enough("target", len(target_set))
    test_set = require_labels(inputs.open_images(test, labels=test_labels, download=download)) if test else None

    lenet_state, state = (output.with_name(f"{output.name}{suffix}") for suffix in (".source.resume", ".resume"))
    if unfinished := [path for path in (state, lenet_state) if path.exists()]:
        note(f"Resuming from {unfinished[0]}.")
    if from_scratch:
        before = train_lenet(
            source_set,
            place,
            norm=norm or "batch",
            epochs=epochs,
            seed=seed,
            resume=lenet_state,
            on_skip=skipped,
            progress=True,
        )
    else:
        before = inputs.open_classifier(model, weights, mean, std, size, device=device)
        if has_other_classes(before, source_set) if new_head is None else new_head:
            before = with_new_head(before, source_set, on_skip=skipped, progress=True)
            note(f"Gave {before.name} a new head for the {len(before.classes or ())} classes of {source_set.name}.")
    test_set = test_set and match_labels(test_set, before.classes, count_outputs(before))

    domains = [
        load_domain(each, before.preprocessing, on_skip=skipped, progress=True) for each in (source_set, target_set)
    ]
    adapted = adapt_classifier(
        before,
        *domains,
        refine=refine,
        seed=seed,
        align=align,
        steps=steps,
        refine_steps=refine_steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        resume=state,
        progress=True,
    )
    save_classifier(adapted.classifier, output)

    both = {"source only": before, "adapted": adapted.classifier}
    tested = run_on_labelled(both, test_set, on_skip=skipped, progress=True) if test_set else None
    facts = {
        "Source": source_set.name,
        "Target": target_set.name,
        "Images": f"{len(domains[0]):,} of the source, {len(domains[1]):,} of the target; {len(skipped):,} unreadable",
        "Test images": test_set.name if test_set else "none",
        "Model": "a LeNet trained on the source" if from_scratch else weights or model,
        "Method": f"ADDA on the {align}" + (", then self-training" if refine else ""),
        "Seed": seed,
        "Written to": output,
        "Hardware": hardware(place),
        "Versions": ", ".join(map(" ".join, versions().items())),
    }
    write_report(report, adapted, features_of(before, adapted.classifier, *domains), tested, facts)
    for path in (state, lenet_state):
        path.unlink(missing_ok=True)

    skipped.report()
    note(
        f"Adapted to {counted(len(domains[1]), 'image')}, and wrote {describe(chosen_checkpoint(adapted.history))} "
        f"to {output}. The report is {report}."
    )
    accuracy = tested.accuracy() if tested else None
    if as_json:
        summary = {"output": output, "report": report, "seed": seed, "accuracy": accuracy}
        remarks = {"warnings": diagnose(adapted.history), "skipped": list(skipped.reasons)}
        print_json(summary | remarks | {"history": adapted.history})
    elif accuracy:
        print_table(["Model", "Test accuracy"], [(name, f"{share:.1%}") for name, share in accuracy.items()])
