"""All that was measured of a folder, as arrays with a row for each image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from unshift.evidence.domain import Readout
from unshift.evidence.graph import Graph, directions, group_duplicates, join
from unshift.evidence.rules import RULES

PLAIN, EARLY, POOLED, STUDENT = "the model", "early BatchNorm", "pooled BatchNorm", "the student"
NAMES, SOURCE, LABELS = "the class names", "the source's classes", "your labels"


class Labels(NamedTuple):
    """True classes, of some rows."""

    rows: Tensor = torch.zeros(0, dtype=torch.int64)
    classes: Tensor = torch.zeros(0, dtype=torch.int64)


class Examples(NamedTuple):
    """Images of the source, with their true classes or else the model's answers."""

    classes: Tensor
    embeddings: Tensor | None  # by the first encoder of `Evidence.embeddings`
    named: tuple[Tensor, Tensor] | None = None  # of a few: their classes, and those that the names give them


@dataclass(frozen=True)
class Evidence:
    models: Mapping[str, Readout]  # `PLAIN`, and any variants of it
    thumbnails: Tensor
    learnt: Tensor  # whether the model was trained on the image, which is then no evidence for it
    embeddings: Sequence[Tensor] = ()  # by each of the teacher's encoders
    names: Tensor | None = None  # zero-shot logits; minus infinity for a class without a text
    no_names: str | None = None  # why there are none, as the end of a sentence
    trust_names: bool = False
    source: Examples | None = None
    moves: Tensor | None = None  # `statistics_moves`, if BatchNorm was pooled
    small: bool = False  # whether raw pixels tell which images are alike

    def __len__(self) -> int:
        return len(self.learnt)

    def with_models(self, models: Mapping[str, Readout]) -> "Evidence":
        """With more variants of the model. They do not move the neutral graph, which is slow to build."""
        more = replace(self, models={**self.models, **models})
        vars(more).update({name: vars(self)[name] for name in ("neutral", "groups", "graph") if name in vars(self)})
        return more

    @property
    def logits(self) -> Tensor:
        return self.models[PLAIN].logits

    @property
    def classes(self) -> int:
        return self.logits.shape[1]

    @cached_property
    def neutral(self) -> Tensor:
        """Unit vectors that adapting cannot rearrange: the teacher's if there is one."""
        return join(self.embeddings or [self.thumbnails if self.small else self.models[PLAIN].features])

    @cached_property
    def groups(self) -> Tensor:
        """A number for each image, which its near-duplicates share."""
        groups = group_duplicates(self.neutral, directions(self.thumbnails))
        return groups if groups.max() >= 2 else torch.arange(len(groups))  # a graph needs three nodes

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.neutral, self.groups)

    @cached_property
    def vectors(self) -> Tensor:
        """The teacher's view beside that of the latest model, which sees what matters to the task."""
        return join([self.neutral, list(self.models.values())[-1].features])

    @cached_property
    def joint_graph(self) -> Graph:
        return Graph(self.vectors, self.groups)

    @cached_property
    def smoothed(self) -> Tensor:
        """Unit vectors that are alike along the graph, so that one label reaches a whole cluster."""
        if len(self.joint_graph) < RULES.fewest_nodes:
            return self.vectors
        return normalize(self.joint_graph.spread(self.vectors, 0.9), dim=1)
