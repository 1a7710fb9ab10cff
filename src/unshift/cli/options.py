"""The options that commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

MODEL_HELP = (
    "A Hugging Face id or folder, torchvision:NAME, module:factory, lenet, resnet20, "
    "a weights file that names its model, an .onnx file, or torchscript:FILE."
)
Model = Annotated[str, Option("--model", metavar="MODEL", help=MODEL_HELP)]
Weights = Annotated[
    Path | None,
    Option("--weights", metavar="FILE", help="Your weights for the model: safetensors, or a PyTorch checkpoint."),
]
Classes = Annotated[
    str | None,
    Option(
        "--classes",
        metavar="NAMES",
        help="The model's classes in order: names with commas between, a file, or the folder it was trained on.",
    ),
]
Task = Annotated[
    str | None,
    Option("--task", metavar="KIND", help="multiclass, binary, multilabel, or none. Default: what the model shows."),
]
PixelMax = Annotated[
    float | None,
    Option("--pixel-max", metavar="X", help="The value of white in deep images that declare none; 4095 for 12 bits."),
]
Mean = Annotated[
    str | None,
    Option("--mean", metavar="R,G,B", help="What the model subtracts from 0..1 pixels. Default: its own."),
]
Std = Annotated[str | None, Option("--std", metavar="R,G,B", help="What it then divides them by. Default: its own.")]
Size = Annotated[
    str | None, Option("--size", metavar="N|HxW", help="The model's input size in pixels. Default: its own.")
]
Resize = Annotated[
    str | None,
    Option("--resize", metavar="N|HxW", help="Scale the short side to N, or stretch to HxW, then crop to --size."),
]
CalibrationFile = Annotated[
    Path | None,
    Option(
        "--calibration",
        metavar="FILE",
        help="A file from `unshift calibrate`, ready, or none. Default: the ready one, if one ships for the model.",
    ),
]
Strength = Annotated[
    float | None,
    Option("--strength", metavar="X", help="One strength for every site, not the calibration's; 0 is the plain model."),
]
Force = Annotated[
    bool, Option("--force", help="Apply the whole correction, without checking that it suits the images.")
]
Output = Annotated[Path, Option("--output", "-o", metavar="PATH", help="Where to write the result; - is stdout.")]
Labels = Annotated[
    Path | None,
    Option("--labels", metavar="CSV", help="A table of files and their labels. Default: class subfolders."),
]
FileColumn = Annotated[
    str | None,
    Option("--file-column", metavar="NAME", help="The label table's column of files. Default: found by its values."),
]
LabelColumn = Annotated[
    str | None, Option("--label-column", metavar="NAME", help="The label table's column of classes.")
]
Device = Annotated[
    str, Option("--device", metavar="NAME", help="cpu, cuda, cuda:N or mps; auto takes a CUDA GPU if there is one.")
]
BatchSize = Annotated[int, Option("--batch-size", metavar="N", min=1, help="Images in each pass through the model.")]
Workers = Annotated[
    int | None,
    Option("--workers", metavar="N", min=0, max=256, help="Threads that prepare images. Default: one a core, up to 8."),
]
Seed = Annotated[int, Option("--seed", metavar="N", min=0, max=2**32 - 1, help="Fixes every random choice.")]
Limit = Annotated[
    int | None, Option("--limit", metavar="N", min=1, help="Use at most this many images, spread over all of them.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Download = Annotated[bool, Option("--download", help="Download a named data set if it is not there.")]
TrustNames = Annotated[
    bool, Option("--trust-names", help="You vouch that the class names are right, and in the order of the outputs.")
]
Describe = Annotated[
    list[str] | None,
    Option("--describe", metavar="CLASS=TEXT", help="Tell the teacher what a class looks like. May be repeated."),
]
