"""Refusing a run whose figures would mislead."""

from collections.abc import Iterable

import numpy as np

from unshift.data.datasets.parts import Part
from unshift.data.labels import check_class_order
from unshift.data.loading import require_readable
from unshift.evaluation.streams import Streams
from unshift.evaluation.tally import Tally


def screen_first_part(tally: Tally, streams: Streams) -> None:
    """Most of its images were read, and their labels are in the model's order. This needs only the first stream."""
    read = np.flatnonzero(tally.outcomes[0, : len(streams.first)])
    require_readable(streams.first, read)
    if streams.first.assumed_classes is not None:
        check_class_order(streams.first.subset(read), tally.decisions(0, read))


def screen_parts(tally: Tally, streams: Streams, parts: Iterable[Part]) -> None:
    """Most images were read: of the whole run, and of each of these parts."""
    scored = tally.scored
    for part in parts:
        require_readable(streams.parts[part], np.flatnonzero(scored[streams.spans[part]]))
    require_readable(streams.images, np.flatnonzero(scored))
