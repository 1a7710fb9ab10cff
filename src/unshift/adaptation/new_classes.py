"""More outputs for a model, for the labels that it lacks."""

from collections.abc import Mapping

import torch
from torch import nn

from unshift.adaptation.head import is_plain_linear
from unshift.data.imageset import ImageSet
from unshift.data.labels import is_none, lacking_classes
from unshift.errors import UnshiftError
from unshift.evidence.gathering import true_classes
from unshift.models.loading import noise_images
from unshift.models.model import Model
from unshift.models.network import Network, joined, split_at_head
from unshift.models.task import Task


def classes_to_add(model: Model, target: ImageSet, labels: Mapping[int, str], wanted: bool) -> list[str]:
    """A label that the model lacks may be a slip, so it is refused unless new classes are `wanted`."""
    if model.classes is None:
        if wanted and not all(is_none(name, None) for name in labels.values()):
            raise UnshiftError("New classes need the model's own to have names; give them with --classes.")
        return []
    if (lacking := lacking_classes(labels.values(), model.classes)) and not wanted:
        try:
            true_classes(model, target, labels)
        except UnshiftError as error:
            raise UnshiftError(
                f"{str(error).removesuffix('.')}, or pass --add-classes if it is new (add_classes=True in Python)."
            ) from error
    return lacking


@torch.no_grad()
def with_more_classes(model: Model, names: list[str]) -> Model:
    """It answers as before: each new logit starts under the mean of the others."""
    network = split_at_head(model.plain, noise_images(model.preprocessing))
    head = network.classifier
    if not is_plain_linear(head) or head.bias is None:
        raise UnshiftError(f"{model.name} does not end in one linear layer with a bias, so it cannot get more classes.")
    weight, bias, task = head.weight.detach(), head.bias.detach(), model.task
    if task == "binary":
        if task.activated:
            raise UnshiftError(f"{model.name} ends in a sigmoid, which has two classes; load it without that layer.")
        weight, bias = (torch.cat([-each, each]) / 2 for each in (weight, bias))
        task = Task("multiclass", place=task.place)
    wider = nn.Linear(head.in_features, len(bias) + len(names), device="meta")
    weights = {
        "weight": torch.cat([weight, weight.mean(0).expand(len(names), -1)]),
        "bias": torch.cat([bias, (bias.mean() - 1).expand(len(names))]),
    }
    wider.load_state_dict(weights, assign=True)
    return joined(Network(network.encoder, wider), model.plain).replace(
        classes=[*(model.classes or ()), *names], task=task
    )
