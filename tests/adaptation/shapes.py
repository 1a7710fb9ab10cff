"""A small task with a real shift: four shapes, bright on black in the source and faint on grey in the target."""

import copy
from functools import cache

import torch
from torch import nn
from torch.nn.functional import cross_entropy

QUICK = {"steps": 12, "refine_steps": 12, "batch_size": 16}


def _patterns():
    patterns = torch.zeros(4, 12, 12)
    patterns[0, 5:7, 2:10] = patterns[1, 2:10, 5:7] = patterns[2, 2:10, 2:10] = 1
    patterns[2, 4:8, 4:8] = 0
    patterns[3, 2:10, 2:10] = torch.eye(8) + torch.eye(8).roll(1, 1).triu()
    return patterns


def shapes(labels, seed=0):
    generator = torch.Generator().manual_seed(seed)
    moves = torch.randint(-1, 2, (len(labels), 2), generator=generator).tolist()
    drawn = torch.stack([each.roll(move, (0, 1)) for each, move in zip(_patterns()[labels], moves, strict=True)])
    return (0.8 * drawn + 0.2 * torch.rand(drawn.shape, generator=generator))[:, None]


def faded(images):
    return 0.5 + 0.3 * images


LABELS = torch.arange(240) % 4
SOURCE = shapes(LABELS)
TARGET = faded(shapes(LABELS, seed=1))


def build(batch_norm=False):
    extra = [nn.BatchNorm2d(8), nn.Dropout(0.1)] if batch_norm else []
    encoder = nn.Sequential(nn.Conv2d(1, 8, 3), *extra, nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(200, 16))
    return nn.Sequential(encoder, nn.Linear(16, 4))


@cache
def _trained(batch_norm):
    torch.manual_seed(0)
    model = build(batch_norm)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(60):
        optimizer.zero_grad()
        cross_entropy(model(SOURCE), LABELS).backward()
        optimizer.step()
    return model.eval()


def trained(batch_norm=False):
    """An encoder and its classifier, as one Sequential that unpacks into both."""
    return copy.deepcopy(_trained(batch_norm))


@torch.no_grad()
def accuracy(model, images=TARGET, labels=LABELS):
    return (model(images).argmax(1) == labels).float().mean().item()


def same_weights(one, other):
    pairs = zip(one.state_dict().values(), other.state_dict().values(), strict=True)
    return all(torch.equal(mine, theirs) for mine, theirs in pairs)
