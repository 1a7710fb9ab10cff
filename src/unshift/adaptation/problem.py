"""From what a user gives `adapt` to a checked problem in memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from unshift.adaptation.source import confirm_labels, matched_source
from unshift.data.imageset import ImageSet
from unshift.data.loading import OnSkip
from unshift.data.previews import keeping_previews
from unshift.data.sampling import even_sample
from unshift.devices import gains_from_bfloat16
from unshift.evidence.domain import MOST_IN_MEMORY, Domain, is_small, most_held, read_domain, require_enough_to_adapt
from unshift.evidence.gathering import class_texts, true_classes
from unshift.models.loading import count_outputs
from unshift.models.model import Model
from unshift.models.network import Network, check_runs, encode, own_copy, split_at_head
from unshift.modules import fastest_layout
from unshift.teacher.names import Texts
from unshift.training.stage import is_large

MOST_TAUGHT = 5000  # images of a domain that are held, but for ADDA. The rest of a target is streamed.

_MOST_FEATURE_VALUES = 2**26  # of one domain
_MOST_OF_SOURCE, _OF_A_SOURCE_CLASS = 1000, 8
_SOURCE_IMAGES_CHECKED = 300


@dataclass(frozen=True)
class Problem:
    model: Model  # the plain one, with the class names that its source showed
    network: Network  # the same, as an `own_copy`
    target: Domain
    source: Domain | None  # with labels only if they are the model's outputs
    known: Mapping[int, int]  # true classes, by `target.indices`
    texts: Texts | None  # what to tell the teacher of each class
    most_taught: int
    images: ImageSet  # all of the target, of which `target` is a sample
    further: np.ndarray  # the indices of those that a student may learn beyond its sample


def pose_problem(
    model: Model,
    target: ImageSet,
    source: ImageSet | None,
    *,
    labels: Mapping[int, str],
    descriptions: Mapping[str, str] | None,
    limit: int | None,
    for_adda: bool,
    device: torch.device,
    on_skip: OnSkip,
    progress: bool,
) -> Problem:
    for_adda |= source is not None and is_small(model.preprocessing)

    def held(name: str, images: ImageSet, most: int, keep: tuple[int, ...] = ()) -> Domain:
        most = min(limit or MOST_IN_MEMORY, MOST_IN_MEMORY if for_adda else most)
        images = images.remembering_keys() if for_adda else keeping_previews(images.remembering_keys())
        domain = read_domain(images, model.preprocessing, most=most, keep=keep, on_skip=on_skip, progress=progress)
        require_enough_to_adapt(name, len(domain))
        return domain

    target_domain = held("target", target, MOST_TAUGHT, tuple(labels))
    example = target_domain.inputs(torch.arange(2))
    network = own_copy(split_at_head(model, example)).to(device)
    check_runs(network, example.to(device))
    large = is_large(network.encoder, math.prod(model.preprocessing.size))
    bfloat16 = large and gains_from_bfloat16(network.logits, example.to(device))
    quickened = partial(replace, layout=fastest_layout(network, example.to(device)), bfloat16=bfloat16)
    target_domain = quickened(target_domain)

    source_domain = None
    if source:
        source_domain = quickened(held("source", matched_source(model, source), most_of_source(model)))
    if source_domain and source_domain.images.assumed_classes:
        few = source_domain.sample(_SOURCE_IMAGES_CHECKED)
        if confirm_labels(few, few.read(network).logits.argmax(1), count_outputs(model)):
            model = model.replace(classes=few.images.assumed_classes)
        else:
            source_domain = replace(source_domain, images=source_domain.images.unlabelled())

    known = true_classes(model, target, labels)
    known = {index: known[index] for index in np.intersect1d(list(known), target_domain.indices).tolist()}
    most = min(MOST_TAUGHT, _MOST_FEATURE_VALUES // encode(network, example)[0].shape[1])
    wanted, further = min(len(target), limit or len(target)), np.arange(0)
    if wanted > min(most, most_held(model.preprocessing)):
        further = _beyond(target_domain.sample(most, [*known]), len(target), wanted)
    texts = class_texts(model, descriptions)
    return Problem(model, network, target_domain, source_domain, known, texts, most, target, further)


def most_of_source(model: Model) -> int:
    return min(MOST_TAUGHT, max(_MOST_OF_SOURCE, _OF_A_SOURCE_CLASS * count_outputs(model)))


def _beyond(sample: Domain, count: int, wanted: int) -> np.ndarray:
    """Of `count` indices, as many others as bring the sample up to `wanted`."""
    rest, room = np.setdiff1d(np.arange(count), sample.indices), wanted - len(sample)
    return rest[even_sample(len(rest), room)] if room > 0 else rest[:0]
