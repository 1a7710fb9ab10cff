import copy

import torch
from torch import nn


def with_statistics(model):
    """The model in eval mode, with BatchNorm statistics that are not the trivial ones."""
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.running_mean.normal_(0, 0.2)
            layer.running_var.uniform_(0.5, 1.5)
            layer.weight.data.uniform_(0.5, 1.5)
    return model.eval()


def small_network():
    features = [nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.Conv2d(6, 8, 3), nn.BatchNorm2d(8), nn.ReLU()]
    head = [nn.Flatten(), nn.Linear(8 * 4 * 4, 12), nn.BatchNorm1d(12), nn.Dropout(), nn.Linear(12, 5)]
    return with_statistics(nn.Sequential(*features, *head))


def with_batch_statistics(model):
    """PyTorch's own BatchNorm in training mode, with the rest of the model in eval mode."""
    model = copy.deepcopy(model).eval()
    for layer in model.modules():
        layer.training = isinstance(layer, nn.modules.batchnorm._BatchNorm)
    return model


def images(count=6):
    return torch.randn(count, 3, 8, 8) * 2 + 0.5
