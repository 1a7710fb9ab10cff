"""The 20-layer residual network for small images (He et al. 2016, section 4.2)."""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F

from unshift.errors import unknown_name

Norm = Literal["batch", "group"]

_GROUPS = 8


class ResNet20(nn.Module):
    def __init__(self, channels: int = 3, classes: int = 10, norm: Norm = "batch") -> None:
        super().__init__()
        self.conv1 = _convolution(channels, 16)
        self.bn1 = _normalisation(norm, 16)
        self.relu = nn.ReLU(inplace=True)
        self.layer1 = _stage(16, 16, norm)
        self.layer2 = _stage(16, 32, norm)
        self.layer3 = _stage(32, 64, norm)
        self.linear = nn.Linear(64, classes)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.relu(self.bn1(self.conv1(images)))
        maps = self.layer3(self.layer2(self.layer1(maps)))
        return self.linear(maps.mean(dim=(2, 3)))


class _Block(nn.Module):
    def __init__(self, width_in: int, width: int, norm: Norm) -> None:
        super().__init__()
        self.new_channels = width - width_in
        self.conv1 = _convolution(width_in, width, stride=2 if self.new_channels else 1)
        self.bn1 = _normalisation(norm, width)
        self.relu1 = nn.ReLU(inplace=True)
        self.conv2 = _convolution(width, width)
        self.bn2 = _normalisation(norm, width)
        self.relu2 = nn.ReLU(inplace=True)

    def forward(self, maps: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.relu1(self.bn1(self.conv1(maps)))))
        if self.new_channels:
            # The paper's option A: a shortcut without weights.
            half = self.new_channels // 2
            maps = F.pad(maps[:, :, ::2, ::2], (0, 0, 0, 0, half, half))
        return self.relu2(maps + residual)


def _stage(width_in: int, width: int, norm: Norm) -> nn.Sequential:
    return nn.Sequential(_Block(width_in, width, norm), _Block(width, width, norm), _Block(width, width, norm))


def _convolution(width_in: int, width: int, stride: int = 1) -> nn.Conv2d:
    convolution = nn.Conv2d(width_in, width, 3, stride, padding=1, bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    return convolution


def _normalisation(norm: Norm, width: int) -> nn.Module:
    if norm not in ("batch", "group"):
        raise unknown_name("normalisation", norm, ("batch", "group"))
    return nn.BatchNorm2d(width) if norm == "batch" else nn.GroupNorm(_GROUPS, width)
