"""What is said of each image."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from unshift.errors import UnshiftError
from unshift.models.loading import count_outputs
from unshift.models.model import Model

Row = dict[str, Any]

_FIRST = ("file", "class_index", "label", "confidence", "shift_score")


class Columns:
    """The keys of a row, and their values for a batch's logits."""

    def __init__(self, model: Model, *, top_k: int, probabilities: bool, unsure_below: float | None) -> None:
        if top_k < 1:
            raise UnshiftError(f"top_k must be at least 1, not {top_k}.")
        if top_k > 1 and model.task == "multilabel":
            raise UnshiftError("With several labels an image there is no second-best class; ask for the probabilities.")
        if unsure_below is not None and not 0 <= unsure_below <= 1:
            raise UnshiftError(f"The confidence under which an image is unsure is from 0 to 1, not {unsure_below}.")
        self.task, self.unsure_below = model.task, unsure_below
        self.classes = model.classes or [str(index) for index in range(count_outputs(model.plain))]
        self.ranks = range(2, min(top_k, len(self.classes)) + 1)

        uses = Counter(self.classes)  # ImageNet has two cranes
        unique = [name if uses[name] == 1 else f"{name}_{index}" for index, name in enumerate(self.classes)]
        self.of_classes = [f"p_{name}" for name in unique] if probabilities else []
        of_ranks = [f"{name}_{rank}" for rank in self.ranks for name in ("class_index", "label", "confidence")]
        self.names = [*_FIRST, *["unsure"] * (unsure_below is not None), *of_ranks, *self.of_classes]

    def values(self, logits: Tensor, scores: Tensor | None) -> Iterator[list[Any]]:
        """For each image, the value of every column after `file`."""
        probabilities, answers = self.task.probabilities(logits), self.task.decide(logits).tolist()
        # Stable, so that of tied classes the answer comes first.
        ranked = logits.argsort(dim=1, descending=True, stable=True)[:, 1 : self.ranks.stop - 1].tolist()
        for place, confidence in enumerate(self.task.confidence(logits).tolist()):
            values = [*self._named(answers[place]), confidence, None if scores is None else scores[place].item()]
            if self.unsure_below is not None:
                values.append(confidence < self.unsure_below)
            for index in ranked[place]:
                values += [*self._named(index), probabilities[place, index].item()]
            yield values + (probabilities[place].tolist() if self.of_classes else [])

    def _named(self, answer: int | list[bool]) -> tuple[Any, Any]:
        if isinstance(answer, int):
            return answer, self.classes[answer]
        indices = [index for index, present in enumerate(answer) if present]
        return indices, [self.classes[index] for index in indices]
