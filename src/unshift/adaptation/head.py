"""Refitting a model's head to pseudo-labels, on features that stay as they are."""

from collections.abc import Callable, Sequence
from typing import TypeGuard

import torch
from torch import Tensor, nn
from torch.func import jacrev
from torch.nn.functional import cross_entropy, linear, normalize, one_hot

from unshift.adaptation.lesson import class_weights
from unshift.evidence.graph import group_means
from unshift.evidence.rules import RULES
from unshift.models.network import Network
from unshift.models.task import Task
from unshift.modules import shadow

_PENALTY = 0.005  # on the change of the weights, for features of unit length
_LAST_PENALTY = 0.05  # a student has learnt these images, so they look easier to part than new ones
_STAND_INS = 48  # for each rare class
_REACH = 0.2  # how far they lie from the centre, as a share of how far real images do
_MOST_STAND_IN_VALUES = 2**23


def is_plain_linear(head: nn.Module) -> TypeGuard[nn.Linear]:
    """Whether its weights can be set directly: they are not computed, pruned or normalised."""
    return type(head) is nn.Linear and set(head.state_dict()) <= {"weight", "bias"}


def refit_head(
    network: Network, features: Tensor, probabilities: Tensor, weights: Tensor, last: bool = False
) -> nn.Module:
    """A copy of the head on the CPU, by logistic regression that is drawn towards it. `weights` are the images'.

    The `last` head, of a student, keeps the classes' own shares: balancing them once more costs the old site.
    """
    head, task = shadow(network.classifier).cpu(), network.task
    for weight in head.parameters():
        weight.data = weight.detach().clone()
    features, probabilities, weights = _with_stand_ins(head, task, features, probabilities, weights)
    has_bias = getattr(head, "bias", None) is not None
    centre = features.mean(0) * has_bias
    length = (features - centre).norm(dim=1).mean().clamp_min(1e-12)
    scaled, before = (features - centre) / length, head(features).detach().view(len(features), -1)
    importance = normalize(weights if last else weights * class_weights(probabilities.argmax(1)), p=1, dim=0)
    # The old head may be sure and wrong, so its logits start softened to about the size of the new ones.
    kept = min(1, 2 / task.centred(task.logits(before)).std(0).mean().clamp_min(1e-6).item())
    change, bias = torch.zeros(before.shape[1], features.shape[1]), torch.zeros(before.shape[1])

    def scores() -> Tensor:
        return task.logits(kept * before + linear(scaled, change, bias * has_bias))

    def loss(logits: Tensor, wanted: Tensor) -> Tensor:
        return importance @ cross_entropy(logits, wanted, reduction="none")

    penalty = (_LAST_PENALTY if last else _PENALTY) / len(scaled)
    _minimise(lambda: loss(scores(), probabilities) + penalty * change.square().sum(), [change, bias])
    if is_plain_linear(head):
        head.weight.mul_(kept).add_(change / length)
        if has_bias:
            head.bias.mul_(kept).add_(bias - change @ centre / length)
    else:  # it can only be trained to give the same answers
        wanted = scores().softmax(1)
        _minimise(lambda: loss(task.logits(head(features)), wanted), list(head.parameters()))
    return head


@torch.enable_grad()
def _minimise(loss: Callable[[], Tensor], weights: Sequence[Tensor]) -> None:
    optimizer = torch.optim.LBFGS(
        [each.requires_grad_() for each in weights], max_iter=100, history_size=10, line_search_fn="strong_wolfe"
    )

    def step() -> Tensor:
        optimizer.zero_grad()
        (value := loss()).backward()
        return value

    optimizer.step(step)
    for each in weights:
        each.requires_grad_(False).grad = None


def _with_stand_ins(
    head: nn.Module, task: Task, features: Tensor, probabilities: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Made-up features for rare and absent classes, so that the head still knows them when they turn up.

    Each is a real image's, moved from its class's centre in the direction in which the old head sees the rare one.
    """
    classes, labels = probabilities.shape[1], probabilities.argmax(1)
    if not len(rare := (torch.bincount(labels, minlength=classes) < RULES.fewest_of_a_class).nonzero().flatten()):
        return features, probabilities, weights
    wanted = rare.repeat(max(1, min(_STAND_INS, _MOST_STAND_IN_VALUES // max(2048, features.shape[1]) // len(rare))))
    present = labels.unique(return_inverse=True)[1]
    centres = group_means(features, present)
    within = (features - centres[present])[torch.randint(len(features), (len(wanted),))]
    rows = jacrev(lambda each: task.logits(head(each[None]))[0], chunk_size=64)(centres.mean(0))
    reach = _REACH * (features - centres.mean(0)).norm(dim=1).mean()
    made_up = centres.mean(0) + within + reach * normalize(rows - rows.mean(0), dim=1)[wanted]
    more = made_up, one_hot(wanted, classes).float(), weights.mean().expand(len(wanted))
    return torch.cat([features, more[0]]), torch.cat([probabilities, more[1]]), torch.cat([weights, more[2]])
