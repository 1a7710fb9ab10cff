"""Small models and images, each made for one way of calling an activation."""

from importlib.resources import files

import torch
from torch import nn
from torch.nn import functional as F

from unshift.data.images import read_image
from unshift.data.pixels import to_bytes

MEAN, STD = (0.5, 0.45, 0.4), (0.25, 0.2, 0.3)


def pictures(count, height=16, width=16, seed=0):
    """Smooth random colour images in 8 bits, normalised."""
    coarse = torch.rand(count, 3, 4, 4, generator=torch.Generator().manual_seed(seed))
    pixels = F.interpolate(coarse, (height, width), mode="bilinear").mul(255).round() / 255
    return (pixels - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]


def photos():
    """Sharp ones that come with scikit-image, scikit-learn and matplotlib."""
    paths = [files("skimage") / "data" / name for name in ("chelsea.png", "coffee.png", "motorcycle_left.png")]
    paths += [files("skimage") / "data/rocket.jpg", files("skimage") / "data/camera.png"]
    paths += [files("sklearn") / "datasets/images/china.jpg"]
    paths += [files("matplotlib") / "mpl-data/sample_data/grace_hopper.jpg"]
    return [to_bytes(read_image(str(path))) for path in paths]


def close(result, expected, tolerance=1e-4):
    return (result.float() - expected.float()).norm() <= tolerance * expected.float().norm()


class Net(nn.Module):
    """One in-place ReLU module called twice, a SiLU, and an activation in the head that is no site."""

    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.second, self.third = nn.Conv2d(8, 16, 3, 2, 1), nn.Conv2d(16, 12, 3, padding=1)
        self.relu, self.silu = nn.ReLU(inplace=True), nn.SiLU()
        self.head = nn.Sequential(nn.Flatten(), nn.Linear(48, 32), nn.ReLU(), nn.Linear(32, 10))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)

    def forward(self, x):
        x = self.relu(self.second(self.relu(self.norm(self.first(x)))))
        return self.head(F.adaptive_avg_pool2d(self.silu(self.third(x)), 2))


class Functional(nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call, self.conv, self.head = call, nn.Conv2d(3, 8, 3), nn.Linear(8, 10)

    def forward(self, x):
        return self.head(self.call(self.conv(x)).square().mean((2, 3)))


class Tokens(nn.Module):
    """torch's own encoder layer, whose fused path would skip the activation."""

    def __init__(self, activation="gelu", batch_first=True):
        super().__init__()
        self.embed, self.head = nn.Conv2d(3, 16, 4, 4), nn.Linear(16, 10)
        self.layer = nn.TransformerEncoderLayer(16, 2, 24, activation=activation, batch_first=batch_first)
        self.batch_first = batch_first

    def forward(self, x):
        tokens = self.embed(x).flatten(2).transpose(1, 2)
        tokens = self.layer(tokens) if self.batch_first else self.layer(tokens.transpose(0, 1)).transpose(0, 1)
        return self.head(tokens.mean(1))


def ignored_result(x):
    F.relu(x, inplace=True)
    return x
