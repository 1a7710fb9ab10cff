"""The source model of `unshift adapt`: a LeNet trained from scratch, or a loaded model with a new head."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from unshift.adaptation.network import Network, encode, split_at_head
from unshift.data.folder import require_labels
from unshift.data.imageset import ImageSet
from unshift.data.labels import match_labels
from unshift.data.loading import OnSkip, load_batches
from unshift.errors import UnshiftError
from unshift.files import PathLike
from unshift.models.loading import count_outputs
from unshift.models.model import Model
from unshift.modules import placement
from unshift.progress import progress_bar
from unshift.training.from_scratch import train_classifier

_LENET_IMAGES_SEEN = 75_000
_MOST_EPOCHS = 60
_INVERSE_PENALTY = 100  # on features of unit length


def train_lenet(
    images: ImageSet,
    device: torch.device,
    *,
    norm: str = "batch",
    epochs: int | None = None,
    seed: int = 0,
    resume: PathLike | None = None,
    on_skip: OnSkip | None = None,
    progress: bool = False,
) -> Model:
    """A LeNet on a short schedule: one epoch of MNIST, and more of a smaller set."""
    epochs = epochs or min(_MOST_EPOCHS, max(1, round(_LENET_IMAGES_SEEN / len(images))))
    return train_classifier(
        "lenet", images, device, norm=norm, epochs=epochs, seed=seed, resume=resume, on_skip=on_skip, progress=progress
    ).classifier


def has_other_classes(classifier: Model, images: ImageSet) -> bool:
    """Whether the images are labelled, with classes that the model does not have."""
    try:
        match_labels(images, classifier.classes, count_outputs(classifier))
    except UnshiftError:
        return True
    return False


def with_new_head(
    classifier: Model, images: ImageSet, *, on_skip: OnSkip | None = None, progress: bool = False
) -> Model:
    """The model with a head for the images' classes, fitted to its frozen features by logistic regression."""
    labels, classes = require_labels(images).labels, images.classes
    assert labels is not None
    assert classes is not None
    preprocessing = classifier.preprocessing
    encoder, old_head = split_at_head(classifier.module, torch.ones(1, preprocessing.channels, *preprocessing.size))
    if not isinstance(old_head, nn.Linear):
        raise UnshiftError(f"{classifier.name} does not end in one linear layer, so its head cannot be replaced.")

    features, kept = [], list[int]()
    with progress_bar("Fitting the head", len(images), show=progress) as advance:
        for batch in load_batches(images, preprocessing, 32, on_skip=on_skip):
            features.append(encode(Network(encoder, old_head), batch.inputs)[0].cpu())
            kept.extend(batch.indices)
            advance(len(batch.indices))
    present, labels = np.unique(labels[kept], return_inverse=True)
    if len(present) < 2:
        raise UnshiftError(f"A new head needs images of two or more classes, and {images.name} has {len(present)}.")

    head = _logistic_regression(torch.cat(features), labels).to(*placement(classifier.module))
    return classifier.replace(module=encoder.with_head(head), classes=[classes[label] for label in present])


def _logistic_regression(features: Tensor, labels: np.ndarray) -> nn.Linear:
    centre = features.mean(0)
    length = (features - centre).norm(dim=1).mean().clamp_min(1e-12)
    fitted = LogisticRegression(C=_INVERSE_PENALTY, max_iter=1000).fit(((features - centre) / length).numpy(), labels)
    weight, bias = (torch.tensor(values, dtype=features.dtype) for values in (fitted.coef_, fitted.intercept_))
    if len(weight) == 1:  # scikit-learn gives two classes one logit
        weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
    head = nn.Linear(features.shape[1], len(weight), device="meta")
    head.load_state_dict({"weight": weight / length, "bias": bias - weight @ centre / length}, assign=True)
    return head
