"""From what a user gives `adapt` to a checked problem in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from unshift.adaptation.candidates import read
from unshift.adaptation.domains import MOST_IMAGES, Domain, read_domain, require_enough
from unshift.adaptation.network import Network, check_runs, own_copy, split_at_head
from unshift.adaptation.source import confirm_labels, matched_source
from unshift.data.imageset import ImageSet
from unshift.data.labels import match_labels, with_labels
from unshift.data.loading import OnSkip
from unshift.errors import UnshiftError
from unshift.models.loading import count_outputs
from unshift.models.model import Model
from unshift.modules import fastest_layout
from unshift.teacher.names import describe_classes

MOST_TAUGHT = 5000  # images of a domain, but for ADDA. More add hours, and little accuracy.

_SOURCE_IMAGES_CHECKED = 300


@dataclass(frozen=True)
class Problem:
    model: Model  # the plain one, with the class names that its source showed
    network: Network  # the same, as an `own_copy`
    target: Domain
    source: Domain | None  # with labels only if they are the model's outputs
    known: Mapping[int, int]  # true classes, by `target.indices`
    texts: list[str] | None  # what to tell the teacher of each class


def pose_problem(
    model: Model,
    target: ImageSet,
    source: ImageSet | None,
    *,
    labels: Mapping[int, str],
    descriptions: Mapping[str, str] | None,
    limit: int | None,
    device: torch.device,
    on_skip: OnSkip,
    progress: bool,
) -> Problem:
    def held(name: str, images: ImageSet, keep: tuple[int, ...] = ()) -> Domain:
        most = min(limit or MOST_IMAGES, MOST_IMAGES if source else MOST_TAUGHT)
        domain = read_domain(images, model.preprocessing, most=most, keep=keep, on_skip=on_skip, progress=progress)
        require_enough(name, len(domain))
        return domain

    classes = count_outputs(model)
    target_domain = held("target", target, tuple(labels))
    example = target_domain.inputs(torch.arange(2))
    network = own_copy(split_at_head(model, example)).to(device)
    check_runs(network, example.to(device))
    layout = fastest_layout(network, example.to(device))
    target_domain = replace(target_domain, layout=layout)

    source_domain = replace(held("source", matched_source(model, source)), layout=layout) if source else None
    if source_domain and source_domain.images.assumed_classes:
        few = source_domain.spread(_SOURCE_IMAGES_CHECKED)
        if confirm_labels(few, network.task.decide(read(network, few).logits), classes):
            model = model.replace(classes=few.images.assumed_classes)
        else:
            source_domain = replace(source_domain, images=source_domain.images.unlabelled())

    known: dict[int, int] = {}
    if labels:
        labelled = match_labels(with_labels(target.subset(list(labels)), list(labels.values())), model.classes, classes)
        assert labelled.labels is not None
        readable = np.isin(list(labels), target_domain.indices)
        known = {
            index: int(label) for index, label, kept in zip(labels, labelled.labels, readable, strict=True) if kept
        }
        if labelled.assumed_classes and not all(name.isdecimal() for name in labelled.assumed_classes):
            raise UnshiftError(
                "The model has no class names, and a few labels cannot show their order; "
                "give its classes in the order of its outputs with --classes (classes= in Python)."
            )

    texts = None
    if model.classes or descriptions:
        texts = describe_classes(model.classes or [str(index) for index in range(classes)], descriptions)
    return Problem(model, network, target_domain, source_domain, known, texts)
