"""What the source images say about the model: whether they have its classes, or it needs a head or all its weights."""

import re
import sys
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from unshift.data.folder import require_labels
from unshift.data.imageset import ImageSet
from unshift.data.label_table import is_missing
from unshift.data.labels import check_class_order, class_key, imagenet_classes, match_labels, with_labels
from unshift.data.loading import OnSkip, load_batches, require_readable
from unshift.errors import UnshiftError, first_line
from unshift.evidence.domain import Domain
from unshift.evidence.graph import group_means, kappa
from unshift.evidence.rules import RULES
from unshift.files import PathLike
from unshift.models.loading import count_outputs, noise_images
from unshift.models.model import Model
from unshift.models.network import Network, encode, joined, require_one_class_an_image, split_at_head
from unshift.modules import placement
from unshift.progress import progress_bar
from unshift.training import train

_LENET_IMAGES_SEEN = 75_000
_MOST_EPOCHS = 60
_INVERSE_PENALTY = 100  # on features of unit length
_MOST_REGRESSED = 1000  # classes. Each step of the regression takes images times classes.
_DATE = re.compile(r"(?<!\d)(19|20)\d\d[-_. ]?[01]\d|\d\d?[-_.]\d\d?[-_.](19|20)\d\d")


@dataclass(frozen=True)
class NewLeNet:
    """In place of a model: a LeNet that is first trained on the labelled source."""

    norm: str = "batch"
    epochs: int | None = None
    pixel_max: float | None = None

    def train(
        self,
        images: ImageSet,
        device: torch.device,
        *,
        seed: int = 0,
        resume: PathLike | None = None,
        on_skip: OnSkip | None = None,
        progress: bool = False,
    ) -> Model:
        """On a short schedule: one epoch of MNIST, and more of a smaller set."""
        return train(
            _without_missing_labels(images),
            "lenet",
            norm=self.norm,
            epochs=self.epochs or min(_MOST_EPOCHS, max(1, round(_LENET_IMAGES_SEEN / len(images)))),
            pixel_max=self.pixel_max,
            seed=seed,
            device=device,
            resume=resume,
            on_skip=on_skip,
            progress=progress,
        ).model


def fitted_to(
    source: ImageSet,
    model: Model | NewLeNet,
    new_head: bool | None,
    device: torch.device,
    seed: int,
    resume: PathLike | None,
    on_skip: OnSkip,
    progress: bool,
) -> Model:
    """A LeNet that was trained on the source, the model with a head for its classes, or the model itself."""
    if isinstance(model, NewLeNet):
        return model.train(require_labels(source), device, seed=seed, resume=resume, on_skip=on_skip, progress=progress)
    if not (needs_new_head(model, source) if new_head is None else new_head):
        return model
    headed = with_new_head(model, source, on_skip=on_skip, progress=progress)
    if progress:
        print(
            f"Gave {model.name} a new head for the {count_outputs(headed)} classes of {source.name}.", file=sys.stderr
        )
    return headed


def needs_new_head(model: Model, source: ImageSet) -> bool:
    """Only a stock ImageNet model gives up its classes unasked. For any other, classes that it lacks are refused."""
    source = _without_missing_labels(source, model)
    try:
        with warnings.catch_warnings(action="ignore"):  # `matched_source` gives them
            match_labels(source, model.classes, count_outputs(model))
    except UnshiftError as error:
        if _is_stock(model) and not all(_DATE.search(name) for name in source.classes or ()):
            return True
        raise UnshiftError(
            f"{first_line(error).partition(';')[0]}; pass --keep-head to keep the model's classes and ignore these "
            "labels, or --new-head to replace them with these (new_head= in Python)."
        ) from error
    return False


def matched_source(model: Model, source: ImageSet) -> ImageSet:
    """The source with the model's outputs as labels, or without labels if they are not the model's classes."""
    try:
        return match_labels(_without_missing_labels(source, model), model.classes, count_outputs(model))
    except UnshiftError:
        return source.unlabelled()


def confirm_labels(source: Domain, answers: Tensor, classes: int) -> bool:
    """For a model without names: whether the labels are its classes, and not, say, as many days as it has outputs."""
    labels = source.images.labels
    assert labels is not None
    check_class_order(source.images, answers.numpy())
    if not (confirmed := kappa(answers, torch.from_numpy(labels), classes) >= RULES.folders_are_classes):
        warnings.warn(
            f"The model's answers have little to do with the labels of {source.images.name}, so it keeps its classes "
            "and those labels are ignored; --new-head would teach it them.",
            stacklevel=2,
        )
    return confirmed


def with_new_head(model: Model, images: ImageSet, *, on_skip: OnSkip | None = None, progress: bool = False) -> Model:
    """The model with a head for the images' classes, fitted to its frozen features."""
    require_one_class_an_image(model)
    images = _without_missing_labels(require_labels(images), model)
    assert images.labels is not None
    assert images.classes is not None
    present, labels = np.unique(images.labels, return_inverse=True)
    if len(present) < 2 or (model.task == "binary" and len(present) > 2):
        wanted = "two" if model.task == "binary" else "two or more"
        raise UnshiftError(f"A new head needs images of {wanted} classes, and {images.name} has {len(present)}.")
    network = split_at_head(model.plain, noise_images(model.preprocessing))
    if not isinstance(network.classifier, nn.Linear) or network.classifier.bias is None:
        raise UnshiftError(
            f"{model.name} does not end in one linear layer with a bias, so its head cannot be replaced."
        )

    features, kept = [], list[int]()
    with progress_bar("Fitting the head", len(images), show=progress) as advance:
        for batch in load_batches(images, model.preprocessing, 32, on_skip=on_skip):
            features.append(encode(network, batch.inputs)[0].cpu())
            kept.extend(batch.indices)
            advance(len(batch.indices))
    require_readable(images, kept)

    head = fit_head(torch.cat(features), labels[kept], one_logit=model.task == "binary")
    headed = joined(Network(network.encoder, head.to(*placement(model.module))), model.plain)
    return headed.replace(classes=[images.classes[label] for label in present])


def _without_missing_labels(images: ImageSet, model: Model | None = None) -> ImageSet:
    """A folder called NA holds images whose class is not known, unless the model has that class."""
    missing = {name for name in images.classes or () if is_missing(name, model.classes if model else None)}
    if images.labels is None or not images.classes or not missing:
        return images
    names = {row: images.classes[label] for row, label in enumerate(images.labels)}
    kept = {row: name for row, name in names.items() if name not in missing}
    return with_labels(images.subset(list(kept)), list(kept.values())) if kept else images.unlabelled()


def _is_stock(model: Model) -> bool:
    if model.weights_file is not None or len(model.classes or ()) < 1000:
        return False
    own = {class_key(name.partition(",")[0]) for name in model.classes or ()}
    return sum(class_key(name.partition(",")[0]) in own for name in imagenet_classes().values()) >= 900


def fit_head(features: Tensor, labels: np.ndarray, one_logit: bool) -> nn.Linear:
    from sklearn.linear_model import LogisticRegression  # slow to import

    centre = features.mean(0)
    length = (features - centre).norm(dim=1).mean().clamp_min(1e-12)
    scaled = (features - centre) / length
    if labels.max() < _MOST_REGRESSED:
        fitted = LogisticRegression(C=_INVERSE_PENALTY, max_iter=1000).fit(scaled.numpy(), labels)
        weight, bias = (torch.tensor(values, dtype=features.dtype) for values in (fitted.coef_, fitted.intercept_))
    else:
        weight, bias = _linear_discriminant(scaled, torch.from_numpy(labels))
    if len(weight) == 1 and not one_logit:  # scikit-learn gives two classes one logit
        weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
    head = nn.Linear(features.shape[1], len(weight), device="meta")
    head.load_state_dict({"weight": weight.contiguous() / length, "bias": bias - weight @ centre / length}, assign=True)
    return head


def _linear_discriminant(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The weights and biases of LDA, for features of unit length. The covariance is shrunk, as classes may be tiny."""
    means, width = group_means(features, labels), features.shape[1]
    within = features - means[labels]
    weight = torch.linalg.solve(within.T @ within / len(within) + torch.eye(width) / width, means.T).T
    return weight, -(weight * means).sum(1) / 2
