"""`unshift.evaluate`"""

from collections.abc import Mapping, Sequence

from torch import nn

from unshift.evaluation.comparison import Protocol, compare
from unshift.evaluation.methods import DEFAULT_METHODS
from unshift.evaluation.result import Evaluation
from unshift.evaluation.runner import Execution
from unshift.evaluation.selection import Corruptions, generate
from unshift.evaluation.tensors import LabelledImages, spooled
from unshift.files import PathLike
from unshift.models.model import Model
from unshift.modules import require_eager
from unshift.npc import Calibration
from unshift.npc.corrected import for_model


def evaluate(
    model: nn.Module,
    images: LabelledImages,
    calibration: Calibration | None = None,
    *,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    methods: Sequence[str] | Mapping[str, nn.Module] = DEFAULT_METHODS,
    corruptions: Corruptions = "test",
    severities: Sequence[int] | None = None,
    suite: str | None = None,
    order: str = "sorted",
    limit: int | None = None,
    sample: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    resume: PathLike | None = None,
    progress: bool = False,
) -> Evaluation:
    """Score the plain model and each method on the same labelled images, as they are and under corruption.

    Print the result for its findings, or `.save()` it as .html or .json. It runs on the model's device.

    Args:
        images: `(images, labels)`, or a Dataset or iterable of such pairs, as the model takes them. They are read
            once, and rounded to 8-bit pixels.
        mean, std: how pixels in 0..1 were normalised. Default: as the calibration records, else not at all.
        methods: names from "npc", "paper-npc", "bn-adapt" and "tent", or your own modules by name. The plain model is
            always there. A method that does not apply to the model is left out, and the result says why.
        corruptions: "test" for the 15 that benchmarks score, "all", "none", or names.
        suite: whose constants the corruptions use: "imagenet", "cifar10" or "mnist". Default: by image size.
        order: "sorted" shows one corruption and severity at a time; "mixed" shuffles them together. Only Tent cares.
        limit: use at most this many of the images.
        sample: use this many images for each corruption and severity, other ones each time.
        batch_size: default 64 for the imagenet suite and otherwise 200, as in Tent's paper.
        resume: a file in which the run keeps its place. The same call continues from it, and deletes it at the end.
    """
    require_eager(model)
    if calibration is not None:
        calibration = for_model(model, calibration)
        if (recorded := calibration.preprocessing) is not None:
            mean, std = recorded.mean if mean is None else mean, recorded.std if std is None else std
    protocol = Protocol(methods, corruptions, severities, order, limit, sample, batch_size, seed=seed)
    with spooled(images, mean, std, limit, seed) as (clean, preprocessing):
        classifier = Model(type(model).__name__, model, preprocessing)
        data = generate(clean, preprocessing, suite=suite, seed=seed)
        result = compare(classifier, data, calibration, protocol, Execution(resume, progress=progress))
    assert result is not None
    return result
