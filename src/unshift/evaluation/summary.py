"""From each image's outcome to the rows of a result."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from unshift.corruptions import SUITES
from unshift.data.datasets.parts import CorruptedSet, Part, part_name
from unshift.errors import UnshiftError
from unshift.evaluation.methods import Lineup
from unshift.evaluation.metrics import Score, mce, paired_score
from unshift.evaluation.result import Evaluation, MethodSummary, Row
from unshift.evaluation.streams import CLEAN, Streams
from unshift.evaluation.tally import RIGHT, UNSEEN, Tally

IMAGENET_C_IMAGES = 50_000  # in each part
_MOST_STREAMS_NAMED = 5


def summarise(
    tally: Tally, streams: Streams, data: CorruptedSet, lineup: Lineup, notes: list[str], provenance: dict[str, Any]
) -> Evaluation:
    outcomes, photos = tally.outcomes.numpy(), streams.photos()
    scored = (outcomes != UNSEEN).all(0)
    if not scored.any():
        raise UnshiftError(f"None of the images in {data.name} could be read.")

    def row(parts: Iterable[Part]) -> Row | None:
        kept = {part: seen for part in parts if (seen := scored[streams.spans[part]]).any()}
        if not kept:
            return None
        plain, *others = np.hstack([outcomes[:, streams.spans[part]][:, seen] == RIGHT for part, seen in kept.items()])
        numbers = np.concatenate([photos[part][seen] for part, seen in kept.items()])
        scores = [Score(100 * float(plain.mean()), 0.0, 0.0, 0.0)]
        scores += [paired_score(right, plain, numbers) for right in others]
        return Row(len(numbers), dict(zip(lineup.methods, scores, strict=True)))

    def rows(key: Callable[[Part], object]) -> dict[str, Row]:
        groups = dict.fromkeys(key(part) for part in data.parts if key(part) is not None)
        return {str(group): found for group in groups if (found := row(p for p in data.parts if key(p) == group))}

    by_part = rows(part_name)
    whole = {part: found for part in data.parts if (found := by_part.get(part_name(part))) and _has_mce(data, found)}
    methods = {}
    for (name, method), seconds in zip(lineup.methods.items(), tally.seconds.tolist(), strict=True):
        errors = {part: 1 - found[name].top1 / 100 for part, found in whole.items()}
        standard, of_all = (mce(errors, names) for names in (SUITES["imagenet"].test, SUITES["imagenet"].names))
        methods[name] = MethodSummary(method.description, 1000 * seconds / int(scored.sum()), standard, of_all)

    return Evaluation(
        methods=methods,
        clean=row([] if data.clean is None else [CLEAN]),
        corrupted=row(data.parts),
        by_corruption=rows(lambda part: part[0]),
        by_severity=dict(sorted(rows(lambda part: part[1]).items())),
        by_part=by_part,
        not_applicable=lineup.not_applicable,
        notes=notes + _collapse_notes(tally.collapses),
        skipped=list(tally.skipped),
        provenance=provenance | {"images": int(scored.sum())},
    )


def _has_mce(data: CorruptedSet, part: Row) -> bool:
    """AlexNet's errors are those on all of the official files, and divide no other errors."""
    return data.official and data.suite == "imagenet" and part.images == IMAGENET_C_IMAGES


def _collapse_notes(streams: list[str]) -> list[str]:
    if not streams:
        return []
    more = f" and {len(streams) - _MOST_STREAMS_NAMED} more" if len(streams) > _MOST_STREAMS_NAMED else ""
    return [f"Tent gave nearly every image one class on {', '.join(streams[:_MOST_STREAMS_NAMED])}{more}."]
