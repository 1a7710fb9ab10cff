"""The teacher's second opinion on a sample of the images."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from unshift.data.imageset import ImageSet
from unshift.drift.reading import Reading
from unshift.models.task import Task
from unshift.teacher import Labelling, Teacher, label_images
from unshift.teacher.neighbours import directions, join

MOST_ASKED = 256  # images of the folder

_MOST_EXAMPLES = 128  # of the reference
_FEWEST_EXAMPLES_A_CLASS = 4


@dataclass(frozen=True)
class Opinion:
    """A row for each image that was shown."""

    labelling: Labelling
    unaided: Tensor | None  # the classes from the trusted opinions alone, to which the model added nothing
    vectors: Tensor  # the embeddings, as unit vectors


def ask_teacher(
    teacher: Teacher,
    images: ImageSet,
    reading: Reading,
    task: Task,
    texts: list[str] | None,
    examples: tuple[ImageSet, Tensor] | None,
    *,
    pixel_max: float | None = None,
    progress: bool = False,
) -> Opinion:
    """By the class names; where those leave doubt, also by `examples`: reference images and their classes."""
    shown, classes = images.subset(reading.indices.tolist()), reading.logits.shape[1]

    def opinion(source: tuple[ImageSet, Tensor] | None) -> Opinion:
        found = teacher.consult(shown, texts=texts, source=source, pixel_max=pixel_max, progress=progress)
        labelling = label_images(found.embeddings, [reading.logits], found.opinions, looks=directions(reading.looks))
        objections = found.objections | labelling.objections
        unaided = None
        if labelling.used:
            logits = torch.stack([found.opinions[name] for name in labelling.used]).sum(0)
            answers = task.decide(reading.logits)
            unaided = torch.where(logits[0].isinf()[answers], answers, logits.argmax(1))  # a class that has no text
        return Opinion(replace(labelling, objections=objections), unaided, join(found.embeddings))

    by_names = opinion(None)
    settled = by_names.labelling.used and by_names.labelling.trust == "high"
    if settled or examples is None or classes * _FEWEST_EXAMPLES_A_CLASS > _MOST_EXAMPLES:
        return by_names
    rows = _balanced(examples[1])[:_MOST_EXAMPLES]
    return opinion((examples[0].subset(rows.tolist()), one_hot(examples[1][rows], classes).float()))


def _balanced(labels: Tensor) -> Tensor:
    """The rows in an order that takes the classes in turn."""
    turns = one_hot(labels).cumsum(0)[torch.arange(len(labels)), labels]
    return turns.argsort(stable=True)
