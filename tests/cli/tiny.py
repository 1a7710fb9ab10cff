"""A classifier that is quick to run, and whose answers depend on the picture."""

import csv
import io
import os
import signal
from itertools import count
from pathlib import Path

import torch
from torch import nn

ROOT = Path(__file__).parents[2]
MODEL = ("--model", "tests.cli.tiny:build")
PREPROCESSING = ("--size", "16", "--mean", "0.5", "--std", "0.25")


def build():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU()),
        *(nn.Conv2d(6, 6, 3, stride=2), nn.BatchNorm2d(6), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(6 * 6 * 6, 4)),
    )


def build_dying():
    """The same model, which signals its own process in its third batch. Under torchrun, only rank 1 does."""
    passes = count(1)

    def die(_, inputs, output):
        if len(output) > 4 and next(passes) == 3 and os.environ.get("RANK", "1") == "1":
            signal.raise_signal(signal.Signals[os.environ["DYING_SIGNAL"]])

    model = build()
    model.register_forward_hook(die)
    return model


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))
