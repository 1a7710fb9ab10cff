"""Other models, scored beside the first: each on its own pixels, and in the first one's classes."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from unshift.data.imageset import ImageSet
from unshift.data.label_sources import Labels, declared_classes
from unshift.data.labels import class_key, lacking_classes
from unshift.errors import UnshiftError
from unshift.evaluation.rows import PLAIN
from unshift.models.model import Model


def named(models: Sequence[Model]) -> dict[str, Model]:
    """By their files, or else their architectures; with a number where that does not tell them apart."""
    if not models or not all(isinstance(model, Model) for model in models):
        raise UnshiftError("The models to compare must be a list of those that unshift.load gives.")
    names = [model.plain.weights_file or model.name for model in models]
    uses = Counter([PLAIN, *names])
    unique = (name if uses[name] == 1 else f"{name} ({place})" for place, name in enumerate(names, start=1))
    return dict(zip(unique, models, strict=True))


def require_comparable(name: str, rival: Model, model: Model, *, tensors: bool) -> None:
    ours, theirs = model.preprocessing, rival.preprocessing
    if (rival.task == "multilabel") != (model.task == "multilabel"):
        raise UnshiftError(f"{name} is a {rival.task} model and the first is {model.task}; evaluate each by itself.")
    if tensors and not (
        (ours.size, ours.channels, ours.bgr) == (theirs.size, theirs.channels, theirs.bgr)
        and np.allclose([ours.mean, ours.std], [theirs.mean, theirs.std])
    ):
        raise UnshiftError(
            f"The method {name} differs from the model in its input size or normalisation, so the two cannot be scored "
            "on the same tensors; give image files, or evaluate it by itself."
        )


def columns_for(name: str, rival: Model, model: Model, images: ImageSet) -> list[int] | None:
    """For each of the first model's classes, the rival's output, or -1. None if they go by the same numbers."""
    ours, theirs = list(model.classes or images.assumed_classes or ()), rival.classes
    if not ours or not theirs or ours == theirs:
        return None
    if set(ours) <= set(theirs) or set(theirs) <= set(ours):
        return [theirs.index(each) if each in theirs else -1 for each in ours]
    if model.classes is None:
        return None
    odd = next(each for each in theirs if each not in ours)
    raise UnshiftError(f"{name} differs from the first model in its classes, such as {odd!r}; evaluate it by itself.")


def in_columns(logits: Tensor, columns: list[int], multilabel: bool) -> Tensor:
    """A class that the first model lacks is a wrong answer, which NaN stands for."""
    ordered = logits[:, columns].masked_fill(torch.tensor(columns) < 0, -torch.inf)
    is_other = ordered.amax(1, keepdim=True) < logits.amax(1, keepdim=True)
    return ordered if multilabel else ordered.masked_fill(is_other, torch.nan)


def further_classes(model: Model, rivals: Iterable[Model], images: ImageSet, labels: Labels | None) -> list[str]:
    """The images' classes that the first model lacks, but for slips: a rival has them, or the page added them."""
    if not (model.classes and images.classes) or model.task == "multilabel":
        return []
    theirs = {class_key(name): name for each in rivals for name in each.classes or ()}
    declared = declared_classes(labels, images.classes, model.classes)
    lacking = lacking_classes(images.classes, model.classes)
    return [theirs.get(class_key(name), name) for name in lacking if name in declared or class_key(name) in theirs]


def count_learnt(models: dict[str, Model], images: ImageSet | None) -> dict[str, int]:
    """How many of the images each model was adapted on, if any."""
    if images is None or not any(model.learnt_from for model in models.values()):
        return {}
    keys = [images.key(index) for index in range(len(images))]
    counts = {name: sum(key in model.learnt_from for key in keys) for name, model in models.items()}
    return {name: count for name, count in counts.items() if count}
