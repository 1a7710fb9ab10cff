"""Tiny models for the tests of loading."""

import torch
from torch import nn

GIVEN = {"mean": [0.5], "std": [0.25], "size": (8, 8)}
NET = "tests.models.nets:Net"


class Net(nn.Module):
    def __init__(self, outputs=3):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 4, 5), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        )
        self.fc = nn.Linear(4, outputs)

    def forward(self, images):
        return self.fc(self.body(images))


class Ending(Net):
    def __init__(self, outputs, ending):
        super().__init__(outputs)
        self.ending = ending

    def forward(self, images):
        return self.ending(super().forward(images))


@torch.no_grad()
def assert_same_function(loaded, module, side=8, tolerance=1e-6):
    images = torch.randn(2, 3, side, side)
    torch.testing.assert_close(loaded(images), module.eval()(images), atol=tolerance, rtol=tolerance)
