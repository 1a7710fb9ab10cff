"""Landscapes in miniature, so that they have a top and a colour: a blob of one of four colours under a blue sky."""

from functools import cache

import numpy as np
import torch
from PIL import Image
from torch import nn

from unshift.loading import load

CLASSES = ["red", "green", "blue", "yellow"]
PREPROCESSING = {"size": 24, "mean": 0.5, "std": 0.25}
FLAGS = ("--model", "tests.drift.scenes:build", "--size", "24", "--mean", "0.5", "--std", "0.25")
LABELS = np.arange(120) % 4

_COLOURS = np.array([[0.9, 0.1, 0.1], [0.1, 0.9, 0.1], [0.1, 0.1, 0.9], [0.9, 0.9, 0.1]])


def scenes(labels=LABELS, seed=1):
    rng = np.random.default_rng(seed)
    images = (0.15 + 0.45 * rng.random((len(labels), 6, 6, 1))).repeat(4, 1).repeat(4, 2).repeat(3, 3)
    images[:, :6] += (0.0, 0.15, 0.35)
    for image, label, (top, left) in zip(images, labels, rng.integers((8, 0), 18, (len(labels), 2)), strict=True):
        image[top : top + 6, left : left + 6] = _COLOURS[label] + 0.03 * rng.standard_normal(3)
    return (255 * images.clip(0, 1)).astype(np.uint8)


def pictures(pixels):
    return [Image.fromarray(np.ascontiguousarray(each.clip(0, 255).astype(np.uint8))) for each in pixels]


def save(folder, pixels, names=None):
    for place, picture in enumerate(pictures(pixels)):
        path = folder / (names[place] if names else f"{place:03}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path)
    return folder


def noisy(pixels, level=40):
    return pixels + np.random.default_rng(0).normal(0, level, pixels.shape)


def build(outputs=4):
    """Its features are where each colour is strongest, in the top and the bottom half. Its head reads the bottom."""
    colours, head = nn.Conv2d(3, 4, 4, stride=2), nn.Linear(8, outputs)
    with torch.no_grad():
        wanted = torch.tensor(_COLOURS - 0.5, dtype=torch.float32) * 4
        colours.weight.copy_(wanted[..., None, None].expand(-1, -1, 4, 4) / 16)
        colours.bias.fill_(-2)
        head.weight.zero_()[:, 1::2] = torch.eye(4)[:outputs]
        head.bias.fill_(-3)
    return nn.Sequential(colours, nn.ReLU(), nn.AdaptiveMaxPool2d((2, 1)), nn.Flatten(), head).eval()


@cache
def model(task=None, outputs=4):
    return load(build(outputs), classes=CLASSES[: max(2, outputs)], task=task, **PREPROCESSING)
