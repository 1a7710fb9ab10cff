"""The rest of a target that is too large to hold. It is read part by part, and labelled from its sample."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from unshift.adaptation.lesson import Lesson
from unshift.data.imageset import ImageSet
from unshift.data.loading import OnSkip
from unshift.data.previews import keeping_previews
from unshift.evidence.domain import Domain, read_pixels
from unshift.evidence.duplicates import to_nearest_other
from unshift.evidence.rules import RULES

MOST_LISTED = 200_000  # images that a model has learnt. Its file's header holds no more.

_PART, _MOST_VALUES = 1000, 2**26
_NEIGHBOURS = 5


@dataclass(frozen=True)
class Stream:
    images: ImageSet  # the whole target
    indices: np.ndarray  # of those that are not in the sample
    sample: Domain
    vectors: Tensor  # of the sample
    embed: Callable[[Domain], Tensor]  # gives those
    barred: Collection[str]  # the keys of the source's images
    on_skip: OnSkip

    @cached_property
    def parts(self) -> list[np.ndarray]:
        """Each is drawn from all over the folder."""
        size = max(1, min(_PART, _MOST_VALUES // self.sample.pixels[0].size))
        shuffled = np.random.default_rng(0).permutation(self.indices)
        return [np.sort(each) for each in np.array_split(shuffled, -(-len(shuffled) // size))]

    def lesson(self, number: int, taught: Lesson) -> Lesson | None:
        """The images of that part whose nearest neighbours in the sample agree. None if there are none.

        One that is far from all of them may be junk, and one whose nearest is held out may be its duplicate.
        """
        domain = read_pixels(keeping_previews(self.images), self.parts[number], self.sample.preprocessing, self.on_skip)
        if not len(domain):
            return None
        distances = torch.cdist(self._unit(self.embed(domain)), self._unit(self.vectors))
        distance, neighbours = distances.topk(min(_NEIGHBOURS, len(self.vectors)), largest=False)
        probabilities = taught.probabilities[neighbours].mean(1)
        sure = (probabilities.amax(1) >= RULES.neighbours_agree) & (distance[:, 0] <= self._reach)
        sure &= taught.weights[neighbours[:, 0]] > 0
        sure &= torch.tensor([domain.images.key(row) not in self.barred for row in range(len(domain))])
        domain = replace(domain, images=self.images.subset(domain.indices), layout=self.sample.layout)  # frees previews
        return Lesson(domain, probabilities, sure.float()) if sure.any() else None

    def keys(self) -> list[str]:
        return [self.images.key(index) for index in self.indices[:MOST_LISTED]]

    @cached_property
    def _reach(self) -> Tensor:
        return to_nearest_other(self._unit(self.vectors)).quantile(RULES.usual_gap) + 1e-3

    def _unit(self, vectors: Tensor) -> Tensor:
        return normalize(vectors - self.vectors.mean(0), dim=1)
