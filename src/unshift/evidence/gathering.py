"""Running the teacher and the model's variants: the one step of the evidence that needs pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from unshift.data.imageset import ImageSet, Indices
from unshift.data.labels import is_none, match_labels, with_labels
from unshift.data.sampling import even_sample
from unshift.errors import UnshiftError
from unshift.evidence.batch_norm import early_layers_of, statistics_moves
from unshift.evidence.domain import Domain, Readout, is_small
from unshift.evidence.evidence import EARLY, PLAIN, POOLED, Evidence, Examples, Labels
from unshift.evidence.graph import join
from unshift.evidence.naming import PROBED, carried_embeddings, probe_source
from unshift.evidence.opinions import misfit, names_are_grounds, unsure
from unshift.evidence.reshaping import NO_CLASS
from unshift.evidence.scan import Scan
from unshift.models.loading import count_outputs
from unshift.models.model import Model
from unshift.models.network import Network
from unshift.progress import progress_bar
from unshift.teacher import Teacher
from unshift.teacher.ensemble import typical_side
from unshift.teacher.names import Texts, describe_classes, mostly_codes


def class_texts(model: Model, descriptions: Mapping[str, str] | None) -> Texts | None:
    if not (model.classes or descriptions):
        return None
    return describe_classes(model.classes or [str(each) for each in range(count_outputs(model))], descriptions)


def true_classes(model: Model, images: ImageSet, names: Mapping[int, str], added: Sequence[str] = ()) -> dict[int, int]:
    """For each labelled image, by its index: the model's output, a place after those if `added`, or `NO_CLASS`."""
    others = {name: place for place, name in enumerate(added, len(model.classes or ()))}
    others |= {name: NO_CLASS for name in set(names.values()) if is_none(name, model.classes)}
    own = _outputs(model, images, {index: name for index, name in names.items() if name not in others})
    return {index: others[name] if name in others else own[index] for index, name in names.items()}


def _outputs(model: Model, images: ImageSet, names: Mapping[int, str]) -> dict[int, int]:
    if not names:
        return {}
    matched = match_labels(
        with_labels(images.subset(list(names)), list(names.values())), model.classes, count_outputs(model)
    )
    if matched.assumed_classes and not all(name.isdecimal() for name in matched.assumed_classes):
        raise UnshiftError(
            "The model has no class names, and a few labels cannot show their order; "
            "give its classes in the order of its outputs with --classes (classes= in Python)."
        )
    assert matched.labels is not None
    return dict(zip(names, matched.labels.tolist(), strict=True))


def labels_of(scan: Scan, known: Mapping[int, int]) -> Labels:
    """True classes by index, as rows of the scan."""
    rows = {row: known[index] for row, index in enumerate(scan.indices.tolist()) if index in known}
    return Labels(*(torch.tensor(list(each), dtype=torch.int64) for each in (rows, rows.values())))


def from_scan(scan: Scan, images: ImageSet, model: Model, trust_names: bool = False) -> Evidence:
    """What the plain model alone shows. `images` are the scan's rows."""
    known = model.learnt_from
    learnt = torch.tensor([bool(known) and images.key(row) in known for row in range(len(images))])
    models, small = {PLAIN: Readout(scan.features, scan.logits)}, is_small(model.preprocessing)
    return Evidence(models, scan.thumbnails, learnt, trust_names=trust_names, small=small)


def with_pooling(evidence: Evidence, plain: Network, pooled: Network, target: Domain, progress: bool) -> Evidence:
    """What only serves to guess at the mix of classes is left out where the names show it."""
    guesses = not names_are_grounds(evidence)
    variants = ({EARLY: early_layers_of(pooled, plain)} if guesses else {}) | {POOLED: pooled}
    readouts = {name: target.read(network, progress=progress) for name, network in variants.items()}
    if not all(each.logits.isfinite().all() for each in readouts.values()):
        return evidence
    moves = statistics_moves(pooled, plain) if guesses else None
    return replace(evidence, models={**evidence.models, **readouts}, moves=moves)


def with_teacher(
    evidence: Evidence,
    teacher: Teacher,
    images: ImageSet,
    texts: Texts | None,
    source: ImageSet | None,
    *,
    names_only: bool = False,
    for_labels: bool = True,
    pixel_max: float | None = None,
    progress: bool = False,
) -> Evidence:
    """An encoder that reads text is slow, so it goes on only if it knows the classes on a few images.

    `source` has the model's outputs as labels. Unless `for_labels`, it is left out where the names are grounds enough.
    With `names_only`, embeddings are of no use without the names.
    """
    embed = partial(Teacher.embed, side=typical_side(images), pixel_max=pixel_max, progress=progress)
    readers, others = teacher.only(reads_text=True), teacher.only(reads_text=False)

    def read(among: ImageSet, rows: Indices | Tensor) -> list[Tensor]:
        assert readers is not None
        return embed(readers, among.subset(np.asarray(rows)), progress=False)

    def by_names(embeddings: Sequence[Tensor], worded_on: Sequence[Tensor] = ()) -> Tensor:
        assert readers is not None
        assert texts is not None
        return readers.zero_shot(embeddings, texts, worded_on)

    named = None
    if readers is None or texts is None:
        no_names = None if readers is None else "are not known; give them with --classes"
    elif mostly_codes(texts):
        no_names = "are mostly codes; say what they mean with --describe"
    elif source is not None and source.labels is not None:
        named = probe_source(lambda rows: by_names(read(source, rows)), torch.as_tensor(source.labels), len(texts))
        no_names = misfit(*named, len(texts))
    else:
        no_names = unsure(by_names(read(images, even_sample(len(images), PROBED))))

    knows = readers is not None and texts is not None and no_names is None
    evidence = replace(evidence, no_names=no_names)
    if names_only and not knows:
        return evidence
    embeddings = own = embed(others or teacher, images)
    probed: Sequence[Tensor] = ()  # predicted embeddings are blurred, so they do not choose the wording
    if others and knows:
        with progress_bar("Naming the images", None, show=progress):
            probed = read(images, even_sample(len(images), PROBED))
            own = carried_embeddings(partial(read, images), partial(by_names, worded_on=probed), join(embeddings))
        embeddings = embeddings + own
    evidence = replace(evidence, embeddings=embeddings, names=by_names(own, probed) if knows else None)
    if source is None:
        return evidence
    evidence = replace(evidence, source=(examples := Examples(torch.as_tensor(source.labels), None, named)))
    if not for_labels and names_are_grounds(evidence):
        return evidence
    return replace(evidence, source=examples._replace(embeddings=embed(teacher.quickest, source)[0]))
