"""The rounds of `unshift label`, answered from true labels in the place of a user."""

import math
from pathlib import Path
from typing import NamedTuple

from unshift.data.imageset import ImageSet
from unshift.errors import warn_of_skip
from unshift.files import exclusive
from unshift.labelling.pool import read_pool
from unshift.labelling.rounds import ROUND
from unshift.labelling.session import Session
from unshift.labelling.sheet import Sheet
from unshift.models.model import Model

_ANSWERS = 5 * ROUND


class Answers(NamedTuple):
    labels: int
    accuracy: str  # the model's, as the page words it


def answer_rounds(model: Model, images: ImageSet, reference: ImageSet, table: Path) -> Answers:
    """The rounds never see the labels of `images`. A `table` that exists goes on, as it may hold a user's answers."""
    assert images.files is not None
    assert images.classes is not None
    assert images.labels is not None
    with exclusive(table):
        unlabelled, sheet = images.unlabelled(), Sheet(table, images.files)
        pool = read_pool(
            model,
            unlabelled,
            list(sheet.answers),
            reference=reference,
            teacher=None,
            batch_size=32,
            on_skip=warn_of_skip,
            progress=False,
        )
        session = Session(model, unlabelled, sheet, pool, lambda _: "")
        for _ in range(math.ceil((_ANSWERS - len(sheet.answers)) / ROUND)):
            for index in session.round.suggestions:
                session.answer(index, images.classes[images.labels[index]])
            session.advance()
    return Answers(session.summary()["labels"], session.round.accuracy)
