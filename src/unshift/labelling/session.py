"""One sitting: the round on the screen, the answers to it, and all that the page shows."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from unshift.data.imageset import ImageSet
from unshift.data.label_table import is_missing
from unshift.data.labels import NONE, class_key, is_none, lacking_classes
from unshift.data.pixels import to_bytes
from unshift.errors import UnshiftError
from unshift.evidence import wording
from unshift.evidence.gathering import labels_of, true_classes
from unshift.evidence.reshaping import NO_CLASS
from unshift.labelling.pool import Pool
from unshift.labelling.rounds import Standing
from unshift.labelling.sheet import Answer, Sheet
from unshift.models.model import Model

_EXAMPLES_SHOWN = 4
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Round:
    suggestions: dict[int, str | None]  # by each image's index; None if it was drawn at random
    standing: Standing
    accuracy: str
    settled: bool


class Session:
    """`next_command` is given whether there are new classes. One thread at a time, but for `picture`."""

    def __init__(
        self, model: Model, images: ImageSet, sheet: Sheet, pool: Pool, next_command: Callable[[bool], str]
    ) -> None:
        self.model, self.images, self.sheet, self.pool, self._next_command = model, images, sheet, pool, next_command
        self._rows = {index: row for row, index in enumerate(pool.scan.indices.tolist())}
        self._own = model.classes or [str(index) for index in range(pool.evidence.classes)]
        self._unreadable: set[int] = set()
        self._history: list[tuple[int, Answer | None, Round]] = []
        self.round = self._new_round(None)

    def summary(self) -> dict[str, Any]:
        labels = given_labels(self.sheet, self.model)
        added = new_classes(labels, self.model)
        return {
            "labels": len(labels),
            "none": sum(is_none(name, self._own) for name in labels.values()),
            "new_classes": added,
            "accuracy": self.round.accuracy,
            "command": self._next_command(bool(added)) if labels else None,
        }

    def state(self) -> dict[str, Any]:
        summary, files = self.summary(), self.images.files
        examples = np.empty(0) if self.pool.examples is None else self.pool.examples.labels
        cards = [
            {
                "index": index,
                "file": files[index] if files else str(index),
                "suggestion": suggestion,
                "label": self.sheet.answers[index].label if index in self.sheet.answers else None,
            }
            for index, suggestion in self.round.suggestions.items()
        ]
        classes = [
            {"name": name, "examples": np.flatnonzero(examples == place)[:_EXAMPLES_SHOWN].tolist()}
            for place, name in enumerate([*self._own, *summary["new_classes"]])
        ]
        return summary | {
            "folder": self.images.name,
            "table": self.sheet.path.name,
            "cards": cards,
            "classes": classes,
            "settled": self.round.settled,
            "gone": len(self.sheet.gone),
        }

    def answer(self, index: int, label: str) -> None:
        """An empty label is "can't tell". One that is not known is a new class."""
        if index not in self.round.suggestions:
            raise UnshiftError("That image is not in this round; reload the page.")
        label, before = label and self._spelt(label), self.sheet.answers.get(index)
        self.sheet.record(index, Answer(label, "random" if self.round.suggestions[index] is None else "chosen"))
        self._history.append((index, before, self.round))

    def undo(self) -> int:
        """Take back the last answer, go back to its round, and return its image."""
        if not self._history:
            raise UnshiftError("There is no answer to undo since the command started.")
        self.sheet.record(*self._history[-1][:2])
        index, _, self.round = self._history.pop()
        return index

    def advance(self) -> None:
        self.sheet.refresh()
        self.round = self._new_round(self.round.standing)

    def picture(self, index: int, side: int, *, example: bool = False) -> bytes:
        """A PNG of a whole image, with the levels that the model gets. Only those that were read are served."""
        images = self.pool.examples if example else self.images
        if images is None or index not in (range(len(images)) if example else self._rows):
            raise UnshiftError("There is no such image.")
        try:
            pixels = to_bytes(images.read(index), self.model.preprocessing.pixel_max)
        except UnshiftError:
            self._unreadable.update([] if example else [index])
            raise
        self._unreadable.difference_update([] if example else [index])
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.thumbnail((side, side))
        image.save(encoded := io.BytesIO(), "PNG", compress_level=1)
        return encoded.getvalue()

    @torch.no_grad()
    def _new_round(self, before: Standing | None) -> Round:
        pool, names = self.pool, given_labels(self.sheet, self.model)
        added = new_classes(names, self.model)
        known = true_classes(self.model, self.images, names, added)
        standing = Standing.of(pool.evidence, labels_of(pool.scan, known), pool.blank)
        passed = {*self.sheet.answers, *self._unreadable} - set(known)
        called = {NO_CLASS: NONE} | dict(enumerate([*self._own, *added]))
        suggestions = {
            int(pool.scan.indices[row]): None if suggestion is None else called[suggestion]
            for row, suggestion in standing.next_round([self._rows[index] for index in passed & self._rows.keys()])
        }
        accuracy = standing.accuracy(len(self.images))
        settled = before is not None and standing.has_settled(before)
        return Round(suggestions, standing, wording.about(accuracy) if accuracy else "not known yet", settled)

    def _spelt(self, label: str) -> str:
        """As its class is spelt already, and only if every command will read it back as that."""
        names = [*self._own, *self.summary()["new_classes"], NONE]
        if label not in names:
            label = next((name for name in names if class_key(name) == class_key(label)), " ".join(label.split()))
        if label not in names:
            if self.model.classes is None:
                raise UnshiftError("A new class needs the model's own to have names; start again with --classes.")
            odd = is_missing(label) or label == "None" or label.startswith("{") or not label.isprintable()
            if odd or len(label) > _LONGEST_NAME or not lacking_classes([label], self._own):
                raise UnshiftError(f"A table could mistake {label[:_LONGEST_NAME]!r}; give the class another name.")
        true_classes(self.model, self.images, {0: label}, new_classes({0: label}, self.model))
        return label


def given_labels(sheet: Sheet, model: Model) -> dict[int, str]:
    return {index: label for index, (label, _) in sheet.answers.items() if not is_missing(label, model.classes)}


def new_classes(labels: dict[int, str], model: Model) -> list[str]:
    return lacking_classes(labels.values(), model.classes) if model.classes else []
