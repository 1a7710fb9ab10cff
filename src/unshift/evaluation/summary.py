"""From each image's outcome to the rows of a result."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from unshift.collapse import has_collapsed, spread
from unshift.corruptions import SUITES
from unshift.data.datasets.parts import CorruptedSet, Part, part_name
from unshift.evaluation import classes, wording
from unshift.evaluation.methods import Lineup
from unshift.evaluation.metrics import Score, class_means, mce, paired_score
from unshift.evaluation.result import Evaluation
from unshift.evaluation.rows import PLAIN, Correction, MethodSummary, Row
from unshift.evaluation.shipping import what_to_ship
from unshift.evaluation.streams import GIVEN, GIVEN_STREAM, Streams
from unshift.evaluation.tally import RIGHT, Tally
from unshift.models.model import Model

IMAGENET_C_IMAGES = 50_000  # in each part


def summarise(
    tally: Tally,
    streams: Streams,
    data: CorruptedSet,
    model: Model,
    lineup: Lineup,
    notes: list[str],
    provenance: dict[str, Any],
) -> Evaluation:
    methods, of_corrupted = list(lineup.methods), provenance["stored"] or data.clean is None
    figures = _Figures(tally, streams, methods)
    given, corrupted = figures.row([] if data.clean is None else [GIVEN]), figures.row(data.parts)
    by_part = figures.rows(data.parts, part_name)
    subject = corrupted if of_corrupted else given
    assert subject is not None
    images = f"{subject.images:,} {'corrupted ' if of_corrupted else ''}image{'s' * (subject.images > 1)}"
    images = f"the {images} as given" if data.name == "the given images" else f"{images} in {data.name}"
    names = classes.distinct_names(model.classes or streams.first.assumed_classes, tally.counts.shape[-1])
    stream_names = [stream.name for stream in streams]
    verdict = wording.verdict(subject, images, streams.multilabel, provenance.get("baseline", wording.PLAIN_MODEL))
    if baseline := provenance.get("baseline"):
        verdict = f"{what_to_ship({data.name: subject}, {data.name: provenance['learnt']}, baseline)} {verdict}"

    return Evaluation(
        verdict=verdict,
        methods=_method_summaries(tally, data, lineup, by_part, figures.images),
        clean=given,
        corrupted=corrupted,
        by_corruption=figures.rows(data.parts, lambda part: part[0]),
        by_severity=dict(sorted(figures.rows(data.parts, lambda part: part[1]).items())),
        by_part=by_part,
        by_class=classes.class_rows(figures.counts(data.parts if of_corrupted else [GIVEN]), methods, names),
        confusion={} if of_corrupted or streams.multilabel else classes.confusions(tally, streams, methods),
        changes={} if of_corrupted else classes.changes(tally, streams, methods, names, model.preprocessing),
        corrections={name: Correction(*tally.choices[name]) for name in stream_names if name in tally.choices},
        not_applicable=lineup.not_applicable,
        notes=notes + _collapse_notes(tally, streams, {GIVEN_STREAM: given} | by_part, methods, stream_names),
        skipped=sorted(tally.skipped),
        provenance=provenance | {"images": figures.images},
    )


class _Figures:
    """The methods' scores on any choice of parts."""

    def __init__(self, tally: Tally, streams: Streams, methods: list[str]) -> None:
        self._tally, self._streams, self._methods = tally, streams, methods
        self._outcomes, self._photos = tally.outcomes.numpy(), streams.photos()
        self._scored = tally.scored
        self.images = int(self._scored.sum())

    def counts(self, parts: Iterable[Part]) -> np.ndarray:
        places = {part: place for place, part in enumerate(self._streams.parts)}
        return self._tally.counts.numpy()[:, [places[part] for part in parts]].sum(1)

    def row(self, parts: Iterable[Part]) -> Row | None:
        spans = self._streams.spans
        if not (kept := {part: seen for part in parts if (seen := self._scored[spans[part]]).any()}):
            return None
        plain, *others = np.hstack([self._outcomes[:, spans[part]][:, seen] == RIGHT for part, seen in kept.items()])
        photos = np.concatenate([self._photos[part][seen] for part, seen in kept.items()])
        scores = [Score(100 * float(plain.mean()), 0.0, 0.0, 0.0)]
        scores += [paired_score(right, plain, photos) for right in others]
        means = [class_means(counts, len(photos), self._streams.multilabel) for counts in self.counts(kept)]
        complete = (replace(score, **mean) for score, mean in zip(scores, means, strict=True))
        return Row(len(photos), dict(zip(self._methods, complete, strict=True)))

    def rows(self, parts: Iterable[Part], key: Callable[[Part], object]) -> dict[str, Row]:
        groups: dict[str, list[Part]] = {}
        for part in parts:
            if (group := key(part)) is not None:
                groups.setdefault(str(group), []).append(part)
        return {group: row for group, members in groups.items() if (row := self.row(members))}


def _method_summaries(
    tally: Tally, data: CorruptedSet, lineup: Lineup, by_part: dict[str, Row], images: int
) -> dict[str, MethodSummary]:
    whole = {part: row for part in data.parts if (row := by_part.get(part_name(part))) and _has_mce(data, row)}
    summaries = {}
    for (name, method), seconds in zip(lineup.methods.items(), tally.seconds.tolist(), strict=True):
        errors = {part: 1 - row[name].top1 / 100 for part, row in whole.items()}
        standard, of_all = (mce(errors, names) for names in (SUITES["imagenet"].test, SUITES["imagenet"].names))
        summaries[name] = MethodSummary(method.description, 1000 * seconds / images, standard, of_all)
    return summaries


def _has_mce(data: CorruptedSet, part: Row) -> bool:
    """AlexNet's errors are those on all of the official files, and divide no other errors."""
    return data.official and data.suite == "imagenet" and part.images == IMAGENET_C_IMAGES


def _collapse_notes(
    tally: Tally, streams: Streams, rows: dict[str, Row | None], methods: list[str], stream_names: list[str]
) -> list[str]:
    """Where a method said that it collapsed, or did harm with far fewer classes than the labels and the model have."""
    notes = []
    for method, counts in zip(methods[1:], tally.counts[1:], strict=True):
        found = [name for name in stream_names if name in tally.collapses.get(method, ())]
        for part, (has, said, _), (_, plain, _) in zip(streams.parts, counts, tally.counts[0], strict=True):
            row = rows.get(part_name(part))
            crowded = has_collapsed(said, min(spread(has), spread(plain)))
            if crowded and row and row[method].verdict == "worse" and row[method].balanced < row[PLAIN].balanced:
                found.append(part_name(part))
        if found:
            where = wording.listed(list(dict.fromkeys(found)))
            notes.append(f"{method} collapsed on {where}: its answers crowded into a few of the classes.")
    return notes
