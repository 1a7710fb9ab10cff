"""Refitting a model's linear head to new labels, on features that stay as they are."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear, normalize, one_hot

from unshift.adaptation.network import Network
from unshift.teacher.neighbours import group_means

FEWEST_OF_A_CLASS = 4  # distinct images. A class with fewer counts as absent.

_PENALTY = 0.005  # on the change of the weights, for features of unit length
_STAND_INS = 48  # for each absent class
_REACH = 0.2  # how far they lie from the centre, as a share of how far real images do
_MOST_STAND_INS = 4096


def refit_head(network: Network, features: Tensor, probabilities: Tensor) -> nn.Linear:
    """Logistic regression that is drawn towards the old head, on the CPU."""
    head = copy.deepcopy(network.classifier).cpu()
    assert isinstance(head, nn.Linear)
    features, probabilities = _with_stand_ins(network, head, features, probabilities)
    centre = features.mean(0) if head.bias is not None else torch.zeros(features.shape[1])
    length = (features - centre).norm(dim=1).mean().clamp_min(1e-12)
    scaled, before = (features - centre) / length, head(features)
    importance = class_weights(probabilities.argmax(1))

    weight, bias = torch.zeros(head.weight.shape, requires_grad=True), torch.zeros(len(head.weight), requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=100, history_size=10, line_search_fn="strong_wolfe")
    # The old head may be sure and wrong, so its logits start softened to about the size of the new ones.
    kept = min(1, 2 / network.task.centred(network.task.logits(before)).std(0).mean().clamp_min(1e-6).item())

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = network.task.logits(kept * before + linear(scaled, weight, None if head.bias is None else bias))
        total = importance @ cross_entropy(logits, probabilities, reduction="none") + _PENALTY * weight.square().sum()
        (total / len(scaled)).backward()
        return total / len(scaled)

    optimizer.step(loss)
    with torch.no_grad():
        head.weight.mul_(kept).add_(weight / length)
        if head.bias is not None:
            head.bias.mul_(kept).add_(bias - weight @ centre / length)
    return head


def class_weights(labels: Tensor) -> Tensor:
    """A weight for each image, 1 on average, that goes half of the way to balanced classes."""
    weights = torch.bincount(labels)[labels].float().rsqrt()
    return weights / weights.mean()


def absent_classes(labels: Tensor, classes: int) -> Tensor:
    return (torch.bincount(labels, minlength=classes) < FEWEST_OF_A_CLASS).nonzero().flatten()


def _with_stand_ins(
    network: Network, head: nn.Linear, features: Tensor, probabilities: Tensor
) -> tuple[Tensor, Tensor]:
    """Made-up features for the classes that the folder lacks, so that the head still knows them when they turn up.

    Each is a real image's, moved from its class's centre in the direction in which the old head sees the absent one.
    """
    classes, labels = probabilities.shape[1], probabilities.argmax(1)
    if not len(absent := absent_classes(labels, classes)):
        return features, probabilities
    wanted = absent.repeat(max(1, min(_STAND_INS, _MOST_STAND_INS // len(absent))))
    present = labels.unique(return_inverse=True)[1]
    centres = group_means(features, present)
    within = (features - centres[present])[torch.randint(len(features), (len(wanted),))]
    rows = head.weight if len(head.weight) > 1 else torch.cat([-head.weight, head.weight])
    reach = _REACH * (features - centres.mean(0)).norm(dim=1).mean()
    made_up = centres.mean(0) + within + reach * normalize(rows - rows.mean(0), dim=1)[wanted]
    return torch.cat([features, made_up]), torch.cat([probabilities, one_hot(wanted, classes).float()])
