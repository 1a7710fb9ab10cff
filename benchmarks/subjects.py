"""The real collections, and the models that are trained on each domain's train/."""

from itertools import permutations
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn.functional import affine_grid, cross_entropy, grid_sample

from benchmarks.common import as_tensor
from unshift.adaptation.source import with_new_head
from unshift.data.imageset import ImageSet
from unshift.data.sources import open_images
from unshift.loading import load
from unshift.models.model import Model
from unshift.training import seeded

COLLECTIONS = {
    "steel": ("neu", "xsdd"),
    "hand_signs": ("ankara", "massey"),
    "solar_cells": ("monocrystalline", "polycrystalline"),
    "blood": ("bccd", "jiangxi"),
    "sonar": ("turntable", "watertank"),
    "chest_xray": ("guangzhou_children", "nih_adults"),
    "leaves": ("lab", "field"),
    "office": ("shop", "web"),
    "pacs": ("photo", "art", "cartoon"),
}
PAIRS = [f"{name}/{one}:{other}" for name, sites in COLLECTIONS.items() for one, other in permutations(sites, 2)]
RESNET, VIT = "timm/resnet18.a1_in1k", "google/vit-base-patch16-224"
CNN_INPUT = {"size": 96, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def domains_of(pair: str) -> tuple[str, str]:
    """Of COLLECTION/SOURCE:TARGET."""
    source, target = pair.split(":")
    return source, f"{source.partition('/')[0]}/{target}"


def open_domain(data: Path, domain: str, split: str = "train") -> ImageSet:
    return open_images(data / "real" / domain / split)


def small_cnn(classes: int = 4) -> nn.Module:
    """The blood CNN's architecture."""
    layers, before = [], 3
    for block, width in enumerate((16, 32, 64, 64)):
        layers += [nn.Conv2d(before, width, 3, 2 if block == 0 else 1, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
        layers.append(nn.MaxPool2d(2) if block < 2 else nn.Identity())
        before = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, classes))


def source_model(kind: str, domain: str, data: Path, work: Path) -> Model:
    """A "head" on a frozen ResNet-18 or "vit", a "fine-tuned" ResNet-18, or a small "cnn" from scratch."""
    images, path = open_domain(data, domain), work / f"{kind}-{domain.replace('/', '-')}.safetensors"
    classes = len(images.classes)
    if not path.exists():
        with seeded(0):
            if kind == "cnn":
                model = _trained(load(small_cnn(classes), classes=images.classes, **CNN_INPUT), images, 250)
            elif kind == "fine-tuned":
                stock = load(RESNET, size=112, calibration=None)
                stock.module.reset_classifier(classes)
                model = _trained(_with_classes(stock, images), images, 100)
            else:
                model = with_new_head(load(VIT) if kind == "vit" else load(RESNET, size=160), images)
        model.save(path)
    return load(small_cnn(classes), weights=path) if kind == "cnn" else load(path)


def scores(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Balanced accuracy and top-1."""
    right = predicted == labels
    return 100 * np.array([np.mean([right[labels == label].mean() for label in set(labels)]), right.mean()])


def _with_classes(stock: Model, images: ImageSet) -> Model:
    whole = stock.preprocessing.model_copy(update={"short_side": None})
    return stock.replace(classes=images.classes, preprocessing=whole)


def _trained(model: Model, images: ImageSet, steps: int) -> Model:
    """Steps of 32 with AdamW, in one cycle to 3e-3, on slight crops and mirror images."""
    inputs, labels = as_tensor(images, model), torch.from_numpy(images.labels)
    module = model.module.requires_grad_().train()
    optimizer = torch.optim.AdamW(module.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    for _ in range(steps):
        rows, side = torch.randperm(len(labels))[:32], 1 - 0.15 * torch.rand(32)
        mirror, (across, down), zero = torch.randn(32).sign(), (1 - side) * (2 * torch.rand(2, 32) - 1), 0 * side
        matrices = torch.stack([mirror * side, zero, across, zero, side, down], 1).view(-1, 2, 3)
        views = grid_sample(inputs[rows], affine_grid(matrices, inputs[rows].shape, False), align_corners=False)
        optimizer.zero_grad()
        cross_entropy(module(views.contiguous(memory_format=torch.channels_last)), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    module.eval().zero_grad()
    return model
