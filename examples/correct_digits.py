"""Train a small network on clean digits, then keep it accurate when they fade. Needs no download.

Run it with: python examples/correct_digits.py
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F

import unshift


def trained_model(images, labels):
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 16, 3, padding=1, stride=2), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 8 * 8, 10)),
    )
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(150):
        batch = torch.randint(len(images), (32,))
        optimiser.zero_grad()
        F.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimiser.step()
    return model.eval()


def accuracy(model, images, labels):
    with torch.no_grad():
        return (model(images).argmax(dim=1) == labels).float().mean().item()


def main():
    torch.manual_seed(0)
    digits = load_digits()
    images = F.interpolate(torch.tensor(digits.images).float()[:, None] / 16, size=16, mode="bilinear")
    train_images, test_images = images.split(1200)
    train_labels, test_labels = torch.tensor(digits.target).split(1200)
    model = trained_model(train_images, train_labels)

    # Only clean images, and no labels, go into the correction.
    calibration = unshift.calibrate(model, train_images, mean=[0.0], std=[1.0])
    calibration = unshift.tune(model, calibration, train_images, steps=100)
    robust = unshift.NPC(model, calibration)

    for name, shown in (("clean", test_images), ("faded", 0.3 * test_images + 0.5)):
        plain, corrected = accuracy(model, shown, test_labels), accuracy(robust, shown, test_labels)
        print(f"{name}: plain {plain:.1%}, corrected {corrected:.1%}")
    return plain, corrected


if __name__ == "__main__":
    main()
