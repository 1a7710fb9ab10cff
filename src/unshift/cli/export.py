"""`unshift export`"""

from unshift.cli import inputs, options
from unshift.cli.console import note
from unshift.files import check_writable


def export(
    model: options.Model,
    output: options.Output,
    calibration: options.CalibrationFile = None,
    strength: options.Strength = None,
    weights: options.Weights = None,
    mean: options.Mean = None,
    std: options.Std = None,
    size: options.Size = None,
) -> None:
    """Write the corrected model as an ONNX file.

    The file has standard operators only, takes any batch size, and holds the preprocessing and labels in its metadata.
    It is checked in ONNX Runtime before it takes its name.

    Example:
      unshift export --model timm/resnet50.a1_in1k -o resnet50.onnx
    """
    check_writable(output)
    inputs.protect_inputs(output, model, weights, calibration)

    import numpy as np

    from unshift.export import export_onnx
    from unshift.npc import NPC

    found = inputs.find_calibration(calibration, model, weights)
    classifier = inputs.open_classifier(model, weights, mean, std, size, calibration=found)
    if found is None and strength != 0:
        raise inputs.no_calibration(model, weights)
    exported = classifier.module if found is None else NPC(classifier.module, found, strength=strength)
    preprocessing = classifier.preprocessing
    pixels = np.random.default_rng(0).integers(
        256, size=(2, *preprocessing.size, preprocessing.channels), dtype=np.uint8
    )
    note("Exporting; a large model takes a few minutes.")
    export_onnx(
        exported, preprocessing.normalise(pixels), output, preprocessing=preprocessing, labels=classifier.classes
    )
    note(f"Exported {classifier.name} to {output}, and checked it in ONNX Runtime.")
