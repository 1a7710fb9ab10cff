"""A small model that really classifies, so that corruptions and methods change its answers."""

from functools import cache

import torch
from PIL import Image
from torch import nn

from unshift.data.preprocessing import Preprocessing
from unshift.loading import load
from unshift.training import Recipe, fit, seeded

MEAN, STD = (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)
TINY = Preprocessing(size=(12, 12), mean=MEAN, std=STD)
NAMES = ["across", "down", "empty"]
MODEL = ("--model", "tests.evaluation.helpers:trained", "--size", "12", "--mean", "0.5", "--std", "0.25")


def stripes(count, seed=0):
    """Faint horizontal, vertical or no stripes in noise: 8-bit pixels of (count, 12, 12, 3), and their classes."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 3
    lines = (torch.arange(12) // 2 % 2).expand(12, 12)
    patterns = torch.stack([lines.T, lines, torch.zeros_like(lines)])
    noise = torch.randint(90, 150, (count, 12, 12, 3), generator=generator)
    return (noise + 14 * patterns[labels][..., None]).byte(), labels


def labelled(count, seed=0):
    pixels, labels = stripes(count, seed)
    return (pixels.permute(0, 3, 1, 2).contiguous() / 255 - 0.5) / 0.25, labels


def save_classes(folder, count, names="012"):
    for place, (pixels, label) in enumerate(zip(*stripes(count), strict=True)):
        (folder / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.numpy()).save(folder / names[label] / f"{place:03}.png")
    return folder


def untrained(norm=nn.BatchNorm2d):
    with seeded(0):
        features = [nn.Conv2d(3, 6, 3), norm(6), nn.ReLU(), nn.Conv2d(6, 6, 3), norm(6), nn.ReLU()]
        return nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3))


@cache
def trained():
    model = untrained()
    fit(model, *labelled(192, seed=1), Recipe(8, learning_rate=0.02, batch_size=32))
    return model


def loaded(module=None, **options):
    return load(module or trained(), **{"size": 12, "mean": MEAN, "std": STD, "classes": NAMES} | options)


class Answers(nn.Module):
    """The trained model, with each class that it finds turned into another."""

    def __init__(self, *turned):
        super().__init__()
        self.model, self.turned = trained(), list(turned)

    def forward(self, batch):
        return 5 * torch.eye(3)[self.turned][self.model(batch).argmax(1)] - 2


def scores(result):
    """All of a result, or of its JSON, that does not depend on the clock."""
    figures = result if isinstance(result, dict) else result.to_dict()
    return {key: value for key, value in figures.items() if key not in ("methods", "provenance")}
