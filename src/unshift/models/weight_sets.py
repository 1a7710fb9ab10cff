"""Which of a file's tensors are the model's, and whether the others may be left out."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

from unshift.errors import UnshiftError
from unshift.models.weights import Weights

State = dict[str, Tensor]

# What a training wrapper keeps beside the model, and that takes no part in a prediction.
_BYSTANDER = re.compile(
    r"loss|criteri|teacher|discriminator|(class|pos)_weight|(?<![a-z])(metric|confmat|acc(uracy)?(?![a-z]))",
    re.IGNORECASE,
)
_ONLINE = "online_model."


class WeightSet(NamedTuple):
    prefix: str
    state: State  # under the model's names
    around: list[str]  # the file's other tensors that could change an answer


def choose_set(expected: Collection[str], weights: Weights) -> WeightSet:
    """The one set of weights for a model with these names. Several that differ are for the user to choose from."""
    stored = weights.in_use
    found = _prefixes(expected, stored)
    sets = {prefix: _under(prefix, stored, found) for prefix in found}
    surplus = {
        prefix: sum(name not in expected and _is_layer(name, state[name]) for name in state)
        for prefix, state in sets.items()
    }
    choices = [prefix for prefix in found if surplus[prefix] == min(surplus.values())]  # a deeper teacher has all names
    if weights.asked_for and weights.prefix in found:
        choices = [weights.prefix]
    for online in (prefix for prefix in found if prefix.endswith(_ONLINE)):
        # ema-pytorch evaluates its average, once that has been updated.
        home = online.removesuffix(_ONLINE)
        if f"{home}ema_model." in choices and stored.get(f"{home}initted", torch.tensor(False)).all():
            choices = [each for each in choices if each == f"{home}ema_model." or not _equal(sets[each], sets[online])]
    chosen = choices[0]
    if not all(_equal(sets[chosen], sets[other]) for other in choices[1:]):
        listed = " or ".join(f"{weights.path}#{prefix[:-1]}" for prefix in choices)
        raise UnshiftError(
            f"{weights.path} holds {len(choices)} sets of weights, and does not say which to use; give {listed}."
        )
    around = [
        name
        for name, tensor in stored.items()
        if not name.startswith(tuple(found))
        and (_is_layer(name, tensor) if name in weights.loose else could_matter(name, tensor))
    ]
    return WeightSet(chosen, sets[chosen], around)


def could_matter(name: str, tensor: Tensor, *, inside: bool = False) -> bool:
    """Whether a state dict's tensor that the model lacks could change an answer, as a counter or a loss's cannot.

    `inside` if it belongs to one of the model's own layers.
    """
    if _BYSTANDER.search(name):
        return False
    if not tensor.is_floating_point():
        return not inside and tensor.numel() > 1
    return inside or not (name.endswith(".weight") and tensor.ndim == 1)  # a loss's class weights, under any name


def _is_layer(name: str, tensor: Tensor) -> bool:
    """The same among a checkpoint's scores, counts and random states, where only a layer's tensor could."""
    if _BYSTANDER.search(name) or not tensor.is_floating_point():
        return False
    leaf = name.rpartition(".")[2]
    return leaf in ("bias", "running_var", "temperature") or (leaf == "weight" and tensor.ndim > 1)


def _prefixes(expected: Collection[str], stored: State) -> list[str]:
    """Each prefix under which the file has as many of the model's names as anywhere."""
    found: Counter[str] = Counter()
    for name, tensor in stored.items():
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", name))]
        # A moving average may leave out BatchNorm's counters.
        found.update(name[:start] for start in starts if name[start:] in expected and tensor.is_floating_point())
    most = max(found.values(), default=0)
    return [prefix for prefix, count in found.items() if count == most] or [""]


def _under(prefix: str, stored: State, found: list[str]) -> State:
    inner = tuple(other for other in found if len(other) > len(prefix))
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in stored.items()
        if name.startswith(prefix) and not name.startswith(inner)
    }


def _equal(one: State, other: State) -> bool:
    shared = (name for name, tensor in one.items() if name in other and tensor.is_floating_point())
    return all(torch.equal(one[name], other[name]) for name in shared)
