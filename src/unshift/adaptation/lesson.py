"""What a student or a head is to learn, and drawing batches of it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unshift.evidence.domain import Domain


@dataclass(frozen=True)
class Lesson:
    """Images, the probabilities that they are to be given, and how often each is drawn: never, if held out."""

    domain: Domain
    probabilities: Tensor
    weights: Tensor
    unsure: Tensor | None = None  # these are drawn too, but their pseudo-labels are not learnt
    embeddings: Tensor | None = None  # which the student's features should predict; zero where there is none

    @property
    def learnt(self) -> Tensor:
        """The weights of the pseudo-labels."""
        return self.weights if self.unsure is None else self.weights * ~self.unsure

    def wanted(self, rows: Tensor) -> Tensor:
        """Their probabilities, or zeros."""
        return self.probabilities[rows] * (self.learnt[rows, None] > 0)

    def embedded(self, rows: Tensor, width: int) -> Tensor:
        return torch.zeros(len(rows), width) if self.embeddings is None else self.embeddings[rows]

    def draw(self, count: int, size: int) -> Tensor:
        """(count, size) rows by their weights. Sampling is systematic, so that none is left out by chance."""
        taught, total = self.weights.nonzero().flatten(), count * size
        order = taught[torch.randperm(len(taught))]
        edges = (self.weights[order] * class_weights(self.probabilities[order].argmax(1))).double().cumsum(0)
        marks = (torch.arange(total) + torch.rand((), dtype=torch.float64)) / total * edges[-1]
        drawn = order[torch.searchsorted(edges, marks).clamp(max=len(order) - 1)]
        return drawn[torch.randperm(total)].view(count, size)


def class_weights(labels: Tensor) -> Tensor:
    """A weight for each image, 1 on average, that goes half of the way to balanced classes."""
    weights = torch.bincount(labels)[labels].float().rsqrt()
    return weights / weights.mean()
