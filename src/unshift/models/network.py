"""An encoder with its classifier, and getting the two from a whole model."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

import torch
from torch import Tensor, nn

from unshift.devices import mixed_precision
from unshift.errors import UnshiftError, first_line
from unshift.models.features import features_and_logits, require_features, stop_after_backbone
from unshift.models.model import Model
from unshift.models.sealed import Sealed, require_weights
from unshift.models.task import Task
from unshift.modules import placement, shadow

_VALUES_PER_PASS = 2**18  # small enough for a CPU's cache


class Network(nn.Module):
    """`task` says what the classifier's output means."""

    def __init__(self, encoder: nn.Module, classifier: nn.Module, task: Task | None = None) -> None:
        super().__init__()
        self.encoder = encoder
        self.classifier = classifier
        self.task = task or Task()

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.encoder(images))

    def logits(self, images: Tensor) -> Tensor:
        return self.task.logits(self(images))

    def read(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Features and logits."""
        features = self.encoder(images)
        return features, self.task.logits(self.classifier(features))

    def read_in_bfloat16(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The head stays exact, as a refitted one may add up large terms that cancel."""
        with mixed_precision(images.device, True):
            features = self.encoder(images).float()
        return features, self.task.logits(self.classifier(features))


class Unsplit(Network):
    """A whole model, whose features are watched as it runs."""

    def __init__(self, module: nn.Module, task: Task) -> None:
        super().__init__(module, nn.Identity(), task)
        if task == "none":
            stop_after_backbone(module)

    def forward(self, images: Tensor) -> Tensor:
        return self.read(images)[1]

    def logits(self, images: Tensor) -> Tensor:
        return self(images)

    def read(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return features_and_logits(self.encoder, self.task, images)


class Headless(nn.Module):
    """A model that stops at its head and returns what the head would get. Without a head, it returns its logits."""

    def __init__(self, model: nn.Module, head_names: Sequence[str], task: Task) -> None:
        super().__init__()
        self.model = model
        self.head_names = head_names  # a model may hold one layer under several
        self.task = task

    def forward(self, images: Tensor) -> Tensor:
        try:
            return self.task.logits(self.model(images.clone()))  # a model may normalise its input in place
        except _ReachedHead as reached:
            return reached.args[0].flatten(1)


class _ReachedHead(Exception):
    """Carries the features past whatever follows the head, such as a softmax."""


class _Stop(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        raise _ReachedHead(features)


def require_one_class_an_image(model: Model) -> None:
    if model.task == "multilabel":
        raise UnshiftError(
            "Adaptation needs a model that gives each image one class; for several labels an image, use calibrate."
        )


@torch.no_grad()
def split_at_head(model: Model, example: Tensor) -> Network:
    """The model up to the layer that gives its logits, and that layer. They share the model's weights.

    A model without one, such as SqueezeNet, is all encoder, and its classifier is the identity. One that can only be
    run, or that is no classifier, stays `Unsplit`.
    """
    body = shadow(model.module)
    example = example.to(*placement(body))
    if model.task == "none" or isinstance(body, Sealed):
        whole = Unsplit(body, model.task)
        require_features(whole.read(example)[0], model.name)
        return whole
    expected = model.task.logits(body(example.clone())).log_softmax(1)
    layers = list(body.named_modules(remove_duplicate=False))
    for _, layer in reversed(layers[1:]):
        if not _may_be_head(layer, expected.shape[1]):
            continue
        names = [name for name, each in layers if each is layer]
        for name in names:
            body.set_submodule(name, _Stop())
        encoder = Headless(body, names, model.task)
        with suppress(RuntimeError, AttributeError, TypeError):  # an auxiliary head, or one of two
            scores = layer(encoder(example))
            network = Network(encoder, layer, Task("binary" if scores[0].numel() == 1 else "multiclass"))
            found = network.task.logits(scores).log_softmax(1)
            # Probabilities have lost their smallest values to rounding.
            if torch.allclose(found.clamp(min=-6), expected.clamp(min=-6), atol=1e-2):
                return network
        for name in names:
            body.set_submodule(name, layer)
    return Network(Headless(body, [], model.task), nn.Identity())


def _may_be_head(layer: nn.Module, classes: int) -> bool:
    """A linear layer of the right width, or one of the user's own with such a matrix, as a cosine head is."""
    if isinstance(layer, nn.Linear):
        return max(2, layer.out_features) == classes
    own = not type(layer).__module__.startswith("torch.") and next(layer.children(), None) is None
    return own and any(weight.ndim == 2 and classes in weight.shape for weight in layer.parameters())


def joined(network: Network, like: Model) -> Model:
    """The model that `split_at_head` took apart, with this network's weights."""
    network = cast(Network, shadow(network))  # at once, so that tied weights stay tied
    assert isinstance(network.encoder, Headless)
    module = network.encoder.model
    for name in network.encoder.head_names:
        module.set_submodule(name, network.classifier)
    trainable = {name: weight.requires_grad for name, weight in like.module.named_parameters()}
    for name, weight in module.to(placement(like.module)[1]).named_parameters():
        weight.requires_grad_(trainable.get(name, True))
    return like.replace(module=module)


def own_copy(network: Network) -> Network:
    """A frozen float32 copy in eval mode that shares nothing with the caller's modules."""
    require_weights(network.encoder)
    copied = cast(Network, copy.deepcopy(shadow(network)))
    if next(copied.encoder.parameters(), None) is None:
        raise UnshiftError("The encoder has no weights to adapt.")
    return copied.to(placement(copied)[0], torch.float32)


@torch.no_grad()
def check_runs(network: Network, images: Tensor) -> None:
    try:
        features = network.encoder(images)
        scores = network.classifier(features)
    except Exception as error:  # the user's own modules
        raise UnshiftError(
            f"The encoder and classifier cannot take images of shape {tuple(images.shape[1:])} ({first_line(error)})."
        ) from error
    if not isinstance(features, Tensor) or not isinstance(scores, Tensor):
        raise UnshiftError("The encoder and the classifier must each return one tensor.")
    if scores.ndim not in (1, 2) or scores.shape[:1] != images.shape[:1]:
        raise UnshiftError(f"The classifier returns shape {tuple(scores.shape)}, not one row of scores an image.")
    if not scores.isfinite().all():
        raise UnshiftError("The encoder and classifier return NaN or infinity for the source images.")


@torch.no_grad()
def encode(network: Network, images: Tensor, bfloat16: bool = False) -> tuple[Tensor, Tensor]:
    """Flat features and logits, in eval mode."""
    network.eval()
    device, dtype = placement(network)
    size = max(8, _VALUES_PER_PASS // images[0].numel()) * (1 + bfloat16 if device.type == "cpu" else 8)
    read = network.read_in_bfloat16 if bfloat16 else network.read
    features, logits = zip(*(read(batch.to(device, dtype)) for batch in images.split(size)), strict=True)
    return torch.cat(features).reshape(len(images), -1).float(), torch.cat(logits)


def classify(network: Network, images: Tensor) -> Tensor:
    """Each image's class, without keeping the features of them all."""
    return torch.cat([network.task.decide(encode(network, part)[1]) for part in images.split(4096)])
