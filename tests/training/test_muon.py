import pytest
import torch
from PIL import Image
from torch import nn

from unshift import UnshiftError
from unshift.training import Recipe, train
from unshift.training.muon import Muon


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_steps_as_far_in_every_direction_of_its_gradient(layout):
    layer = nn.Conv2d(4, 8, 3).to(memory_format=layout)
    gradient = torch.randn(8, 36) * torch.logspace(0, -1.5, 8)[:, None]
    layer.weight.grad = torch.empty_like(layer.weight).copy_(gradient.view(8, 4, 3, 3))
    layer.bias.grad = torch.ones(8)
    weight, bias = (each.detach().clone() for each in layer.parameters())
    Muon(layer.parameters(), lr=0.1).step()

    left, _, right = torch.linalg.svd(gradient, full_matrices=False)
    steps = left.T @ (weight - layer.weight.detach()).flatten(1) @ right.T
    torch.testing.assert_close(steps, 0.093 * torch.eye(8), atol=0.028, rtol=0)
    torch.testing.assert_close(bias - layer.bias, torch.full((8,), 0.19))


def test_its_rate_warms_up_and_falls_to_zero():
    rates = [Recipe(1, "muon", 0.02).rate_at(share) for share in (0, 0.05, 0.525, 1)]
    assert rates == pytest.approx([0.002, 0.02, 0.01, 0])


def test_train_takes_it_by_name():
    images, labels = [Image.effect_noise((28, 28), 50) for _ in range(4)], [0, 1, 0, 1]
    assert train(images, "lenet", labels=labels, optimizer="muon", epochs=1).recipe.optimizer == "muon"
    with pytest.raises(UnshiftError, match="muon"):
        train(images, labels=labels, optimizer="moun")
