"""From what `--model` and `--weights` say to a classifier that is known to run."""

import copy
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from pydantic import ValidationError
from torch import nn

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line, unknown_name
from unshift.files import PathLike
from unshift.models.architectures import BUILT_IN, Built, built_in, from_factory, from_torchvision
from unshift.models.model import Model
from unshift.models.task import scores_of
from unshift.models.weights import PICKLE_SUFFIXES, Weights, load_into, read_weights
from unshift.modules import placement


def load_classifier(
    name: PathLike | nn.Module,
    weights: PathLike | None = None,
    *,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    size: tuple[int, int] | None = None,
    recorded: Preprocessing | None = None,
) -> Model:
    """A classifier on the CPU, in eval mode, whose `name` is that of its architecture.

    `name` is a Hugging Face id or folder, `torchvision:NAME`, `module:factory`, `lenet`, `resnet20`, or a weights file
    that unshift wrote. Preprocessing comes from `mean`, `std` and `size`, else from `recorded`, else from the model.
    """
    if isinstance(name, nn.Module):
        built, name, stored = Built(copy.deepcopy(name)), type(name).__name__, weights and read_weights(weights)
    else:
        name, stored = _architecture_and_weights(str(name), weights)
        with torch.random.fork_rng(devices=[]):
            built = _build(name, stored)
    if stored is not None:
        load_into(built.model, stored, name)
    model = built.model.eval()

    record = stored.record if stored else None
    own = record.preprocessing if record else built.preprocessing
    if own and stored and not (record or recorded or (mean and std)):
        warnings.warn(
            f"{stored.path} does not say how its input is prepared, so that of {name} is used (mean {own.mean}, "
            f"std {own.std}); give --mean, --std and --size if it was trained otherwise.",
            stacklevel=2,
        )
    preprocessing = _overridden(_preferred(own, recorded), mean, std, size, name, model)

    outputs = count_outputs(Model(name, model, preprocessing))
    labels = record.labels if record else built.labels
    return Model(name, model, preprocessing, labels if labels and len(labels) == outputs else None)


def count_outputs(classifier: Model) -> int:
    """The number of classes, found by running a model in eval mode on one blank image."""
    shape = (classifier.preprocessing.channels, *classifier.preprocessing.size)
    device, dtype = placement(classifier.module)
    try:
        with torch.no_grad():
            output = classifier.module(torch.zeros(1, *shape, device=device, dtype=dtype))
    except Exception as error:  # the user's own model
        raise UnshiftError(
            f"{classifier.name} cannot take an image of shape {shape}; check --size and --mean, and that any "
            f"calibration is for this model ({first_line(error)})."
        ) from error
    logits = scores_of(output)
    if logits.ndim != 2:
        raise UnshiftError(f"{classifier.name} returns shape {tuple(logits.shape)}, not one row of scores an image.")
    if not logits.isfinite().all():
        raise UnshiftError(f"{classifier.name} returns NaN or infinity for a blank image; its weights are damaged.")
    return logits.shape[1]


def _architecture_and_weights(name: str, weights: PathLike | None) -> tuple[str, Weights | None]:
    if Path(name).is_dir() and (name not in BUILT_IN or weights is None):
        name = str(Path(name).resolve())
    elif Path(name).is_file() or name.lower().endswith((".safetensors", *PICKLE_SUFFIXES)):
        if weights is not None:
            raise UnshiftError(f"The model {name} is a weights file already; leave out --weights.")
        stored = read_weights(name)
        if stored.record is None:
            raise UnshiftError(f"{name} does not say what model it is for; use --model NAME --weights {name}.")
        if _is_factory(architecture := stored.record.architecture):  # a file never chooses what code is run
            raise UnshiftError(f"{name} is for code of your own; use --model {architecture} --weights {name}.")
        return architecture, stored
    return name.removeprefix("hf-hub:"), None if weights is None else read_weights(weights)


def _build(name: str, stored: Weights | None) -> Built:
    if name in BUILT_IN:
        if stored is None:
            raise UnshiftError(f"The model {name} needs --weights; `unshift train` makes them.")
        return built_in(name, stored.state)
    if name.startswith("torchvision:"):
        return from_torchvision(name.removeprefix("torchvision:"), pretrained=stored is None)
    if _is_factory(name):
        return from_factory(name)

    from unshift.models import hub  # timm is slow to import

    if "/" in name or Path(name).is_dir():
        return hub.from_hub(name, pretrained=stored is None)
    variants = [known for known in hub.timm_ids() if known.startswith(f"timm/{name}.")]
    if variants:
        raise UnshiftError(f"Unknown model {name!r}; give its full name, such as {variants[0]!r}.")
    raise unknown_name("model", name, [*BUILT_IN, *hub.timm_ids()])


def _is_factory(name: str) -> bool:
    return ":" in name and not name.startswith("torchvision:") and not Path(name).is_dir()


def _preferred(own: Preprocessing | None, recorded: Preprocessing | None) -> Preprocessing | None:
    # A calibration made from tensors knows their size and normalisation, but not how photos were cropped.
    if own and recorded and (own.size, own.mean, own.std) == (recorded.size, recorded.mean, recorded.std):
        return recorded if recorded.short_side else own
    return recorded or own


def _overridden(
    base: Preprocessing | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    size: tuple[int, int] | None,
    name: str,
    model: nn.Module,
) -> Preprocessing:
    if base is None and not (mean and std and size):
        raise UnshiftError(
            f"Nothing says how to prepare images for {name}; give --size, --mean and --std "
            "(for pixels in 0..1, --mean 0 --std 1)."
        )
    first_convolution = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    channels = base.channels if base else first_convolution.in_channels if first_convolution else 1
    fields = base.model_dump() if base else {}
    for field, values in (("mean", mean), ("std", std)):
        if values:
            fields[field] = tuple(values) * channels if len(values) == 1 else values
    if size:
        fields["size"] = size
        if base and base.short_side:
            fields["short_side"] = round(base.short_side * max(size) / max(base.size))
    try:
        preprocessing = Preprocessing(**fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UnshiftError(f"Cannot use this {(problem['loc'] or ['mean'])[0]}: {problem['msg'].lower()}.") from error
    if preprocessing.channels not in (1, 3):
        raise UnshiftError(f"Images are read as grey or RGB, so {name} cannot get {preprocessing.channels} channels.")
    return preprocessing
