import pytest
import torch
from torch import nn

from unshift.data.datasets import open_dataset
from unshift.data.loading import load_batches
from unshift.loading import load
from unshift.models.lenet import LeNet
from unshift.models.resnet20 import ResNet20


@pytest.mark.parametrize("norm", ["batch", "group"])
def test_resnet20_has_the_papers_size(norm):
    model = ResNet20(norm=norm)
    assert sum(weight.numel() for weight in model.parameters()) == 269_722
    assert any(isinstance(layer, nn.BatchNorm2d) for layer in model.modules()) == (norm == "batch")
    assert model(torch.rand(2, 3, 28, 36)).shape == (2, 10)


@pytest.mark.parametrize("regularised", [False, True])
def test_only_the_regularised_lenet_is_random_in_training(regularised):
    model, images = LeNet(regularised=regularised), torch.rand(4, 1, 28, 28)
    assert model.encoder(images).shape == (4, 500)
    assert torch.equal(model(images), model(images)) != regularised


def test_resnet20_runs_published_weights(real_data):
    weights = real_data / "models/resnet20-cifar10.safetensors"
    loaded = load("resnet20", weights=weights, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), size=(32, 32))
    images = open_dataset("cifar10", real_data / "cifar10-subset", split="test").subset(range(100))
    (batch,) = load_batches(images, loaded.preprocessing, 100)
    with torch.no_grad():
        assert (loaded.module(batch.inputs).argmax(1).numpy() == images.labels).mean() > 0.85
