"""What a user might do in place of `adapt`. DANN and MCC need `pip install skada skorch`."""

import copy
from functools import partial

import numpy as np
import torch
from torch import nn

from benchmarks.common import as_tensor
from unshift.adaptation.source import with_new_head
from unshift.data.labels import with_labels
from unshift.loading import load
from unshift.training import seeded

STEPS = 160  # of 16 images from each site, at full size: about the time that adapt's student takes
RATE = 3e-4


def regression(model, source, target, labels, seed):
    """Logistic regression from the stock backbone's features to the labelled images alone."""
    rows = [target.files.index(file) for file in labels]
    return with_new_head(load(model.name, size=160), with_labels(target.subset(rows), list(labels.values())))


class Wrapped(nn.Module):
    """skada passes weights for the images, which a timm model does not take."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, images, sample_weight=None):
        return self.inner(images.contiguous(memory_format=torch.channels_last))


def with_skada(method, model, source, target, labels, seed):
    from skada import deep
    from skada.deep.modules import DomainClassifier
    from skorch.callbacks import LRScheduler

    inputs = torch.cat([as_tensor(each, model) for each in (source, target)]).numpy()
    classes = np.concatenate([source.labels, np.full(len(target), -1)])
    sites = np.repeat([1, -2], [len(source), len(target)])
    module, epochs = Wrapped(copy.deepcopy(model.module).requires_grad_()), max(1, round(STEPS * 16 / len(source)))
    options = {"reg": 1, "batch_size": 16, "max_epochs": epochs, "optimizer": torch.optim.AdamW, "lr": RATE}
    options |= {"train_split": None, "verbose": 0, "callbacks": [LRScheduler("CosineAnnealingLR", T_max=epochs)]}
    with seeded(seed):
        if method == "dann":
            judge = DomainClassifier(model.module.num_features)
            judge.classifier[-1] = nn.Sigmoid()  # its own softmax of one output is always 1
            net = deep.DANN(module, "inner.global_pool", domain_classifier=judge, **options)
        else:
            net = deep.MCC(module, "inner.global_pool", T=2.5, **options)
        net.fit(inputs, classes, sample_domain=sites)
    trained: nn.Module = copy.deepcopy(model.module)
    trained.load_state_dict(net.module_.base_module_.inner.state_dict())
    return model.replace(module=trained.eval())


RIVALS = {"regression": regression, "dann": partial(with_skada, "dann"), "mcc": partial(with_skada, "mcc")}
