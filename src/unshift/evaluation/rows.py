"""The pieces of a result."""

from dataclasses import dataclass, field

from unshift.evaluation.metrics import Score
from unshift.reporting import Thumbnail

PLAIN = "plain"


@dataclass(frozen=True)
class Row:
    """Every method's score on one group of images."""

    images: int
    scores: dict[str, Score]

    def __getitem__(self, method: str) -> Score:
        return self.scores[method]


@dataclass(frozen=True)
class ClassScore:
    """In percent. A figure is None where nothing stands behind it."""

    predicted: int  # images that were given the class
    recall: float | None  # the share of the class's images that were given it
    precision: float | None  # the share of those given it that have it


@dataclass(frozen=True)
class ClassRow:
    """Every method's score on one class."""

    index: int  # among the model's outputs
    images: int
    scores: dict[str, ClassScore]

    def __getitem__(self, method: str) -> ClassScore:
        return self.scores[method]


@dataclass(frozen=True)
class Example:
    """An image on which a method and the plain model disagree."""

    file: str
    label: str
    plain: str
    answer: str
    picture: Thumbnail = field(repr=False)


@dataclass(frozen=True)
class Changes:
    """How many of the plain model's answers a method fixed and how many it broke, with a few of each."""

    fixed: int
    broke: int
    fixed_examples: list[Example]
    broke_examples: list[Example]


@dataclass(frozen=True)
class MethodSummary:
    description: str
    ms_per_image: float
    mce: float | None  # over the 15 test corruptions; only for the whole of the official ImageNet-C
    mce_19: float | None  # over all 19, as the NP-C paper describes it


@dataclass(frozen=True)
class Correction:
    """What npc chose for one stream of images, as `predict` would for a folder of them."""

    share: float
    reason: str
