"""Made-up evidence: five clusters of embeddings, and a model that is right on about half of each."""

import torch
from torch.nn.functional import one_hot

from unshift.evidence.domain import Readout
from unshift.evidence.evidence import PLAIN, Evidence, Examples, Labels

TRUTH = torch.arange(300) % 5


def clusters(truth=TRUTH, noise=0.25):
    return one_hot(truth, 32) + noise * torch.randn(len(truth), 32)


def logits(truth=TRUTH, signal=1.2):
    return 2 * (signal * one_hot(truth, 5) + torch.randn(len(truth), 5))


def evidence(answers=None, embeddings=None, **more):
    answers, embeddings = logits() if answers is None else answers, clusters() if embeddings is None else embeddings
    known = {"thumbnails": torch.randn(len(answers), 64), "learnt": torch.zeros(len(answers), dtype=torch.bool)}
    return Evidence({PLAIN: Readout(answers, answers)}, embeddings=[embeddings], **known | more)


def source():
    return Examples(TRUTH, clusters())


def first_labels(count, truth=TRUTH):
    return Labels(torch.arange(count), truth[:count])


def share_right(scores, truth=TRUTH):
    return (scores.argmax(1) == truth).float().mean().item()
