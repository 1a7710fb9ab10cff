"""An encoder with its classifier, and getting the two from a whole model."""

import copy

import torch
from torch import Tensor, nn

from unshift.errors import UnshiftError, first_line
from unshift.models.task import scores_of
from unshift.modules import placement, shadow

_VALUES_PER_PASS = 2**18  # small enough for a CPU's cache


class Network(nn.Module):
    def __init__(self, encoder: nn.Module, classifier: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.classifier = classifier

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.encoder(images))


class Headless(nn.Module):
    """A model whose head was taken out, so that it returns features where it returned logits."""

    def __init__(self, model: nn.Module, head_name: str | None) -> None:
        super().__init__()
        self.model = model
        self.head_name = head_name

    def forward(self, images: Tensor) -> Tensor:
        return scores_of(self.model(images))

    def with_head(self, head: nn.Module) -> nn.Module:
        """The whole model again, with its own class and weight names."""
        model = shadow(self.model)
        if self.head_name is not None:
            model.set_submodule(self.head_name, head)
        return model


@torch.no_grad()
def split_at_head(model: nn.Module, example: Tensor) -> tuple[Headless, nn.Module]:
    """The model up to the linear layer that gives its logits, and that layer.

    A model without one, such as SqueezeNet, is all encoder, and its classifier is the identity.
    """
    body = shadow(model)
    example = example.to(*placement(body))
    logits = scores_of(body(example))
    for name, layer in reversed(list(body.named_modules())):
        if name and isinstance(layer, nn.Linear) and layer.out_features == logits.shape[1]:
            body.set_submodule(name, nn.Identity())
            try:
                if torch.allclose(layer(scores_of(body(example))), logits, atol=1e-4):
                    return Headless(body, name), layer
            except RuntimeError:  # an auxiliary head, or one of two
                pass
            body.set_submodule(name, layer)
    return Headless(body, None), nn.Identity()


def own_copy(encoder: nn.Module, classifier: nn.Module) -> Network:
    """A frozen float32 copy in eval mode that shares nothing with the caller's modules."""
    network = copy.deepcopy(Network(shadow(encoder), shadow(classifier)))
    if next(network.encoder.parameters(), None) is None:
        raise UnshiftError("The encoder has no weights to adapt.")
    return network.to(placement(network)[0], torch.float32).eval()


@torch.no_grad()
def check_runs(network: Network, images: Tensor) -> None:
    try:
        features = network.encoder(images)
        logits = network.classifier(features)
    except Exception as error:  # the user's own modules
        raise UnshiftError(
            f"The encoder and classifier cannot take images of shape {tuple(images.shape[1:])} ({first_line(error)})."
        ) from error
    if not isinstance(features, Tensor) or not isinstance(logits, Tensor):
        raise UnshiftError("The encoder and the classifier must each return one tensor.")
    if logits.ndim != 2 or logits.shape[1] < 2:
        raise UnshiftError(f"The classifier returns shape {tuple(logits.shape)}, not two or more logits an image.")
    if not logits.isfinite().all():
        raise UnshiftError("The encoder and classifier return NaN or infinity for the source images.")


@torch.no_grad()
def encode(network: Network, images: Tensor) -> tuple[Tensor, Tensor]:
    """Flat features and logits, in eval mode."""
    network.eval()
    device, _ = placement(network)
    size = max(8, _VALUES_PER_PASS // images[0].numel()) * (1 if device.type == "cpu" else 8)
    features = [network.encoder(batch.to(device)) for batch in images.split(size)]
    return torch.cat(features).reshape(len(images), -1), torch.cat([network.classifier(part) for part in features])


def classify(network: Network, images: Tensor) -> Tensor:
    """Each image's class, without keeping the features of them all."""
    return torch.cat([encode(network, part)[1].argmax(1) for part in images.split(4096)])
