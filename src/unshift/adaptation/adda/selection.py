"""Judging checkpoints without labels, and keeping the best."""

import copy
import math
from typing import Any

import torch
from torch import Tensor

from unshift.collapse import has_collapsed, spread
from unshift.evidence.graph import agreement, class_shares, directions, nearest, thumbnails
from unshift.models.network import Network, encode

Checkpoint = dict[str, Any]

_NEIGHBOURS = 5
_SPREAD_WEIGHT = 0.2  # so that of two checkpoints that are as cohesive, the one with more classes wins
_NOISE = 0.005  # of scores this close, the later checkpoint is taken
_ADVERSARIAL_HANDICAP = 0.05


class Selection:
    """Scores each checkpoint on one sample of the target. `best` starts as the source model."""

    def __init__(self, source_network: Network, sample: Tensor, checkpoints: int) -> None:
        self.sample = sample
        self.best = copy.deepcopy(source_network)
        self.history: list[Checkpoint] = []
        self.predictions = torch.zeros(checkpoints, len(sample), dtype=torch.long, device=sample.device)

        features, logits = encode(source_network, sample)
        self.classes = logits.shape[1]
        pixels = directions(thumbnails(sample))
        self.by_pixels = nearest(pixels, _NEIGHBOURS)
        self.before_training = nearest(torch.cat([directions(features), pixels], 1), _NEIGHBOURS)

    def consider(self, network: Network, entry: Checkpoint) -> None:
        """Add the checkpoint to the history, and keep its weights if it is the best so far."""
        features, logits = encode(network, self.sample)
        predictions = self.predictions[len(self.history)] = logits.argmax(1)
        shares = class_shares(predictions, self.classes)
        classes_used = spread(shares)

        # A good classifier gives neighbours one class: those in its own features, and those in raw pixels,
        # which no training can rearrange.
        graphs = (nearest(directions(features), _NEIGHBOURS), self.by_pixels)
        cohesion = sum(agreement(predictions, graph, self.classes) for graph in graphs) / len(graphs)
        score = cohesion + _SPREAD_WEIGHT * math.log(classes_used, self.classes)
        fault = self._fault(entry["stage"], logits, predictions, shares)

        chosen = not self.history or (fault is None and score > score_to_beat(self.history, entry["stage"]))
        if chosen:
            self.best.load_state_dict(network.state_dict())
            for earlier in self.history:
                earlier["chosen"] = False
        mix = {"class_shares": shares.tolist(), "class_spread": classes_used}
        self.history.append(entry | mix | {"score": score, "fault": fault, "chosen": chosen})

    def _fault(self, stage: str, logits: Tensor, predictions: Tensor, shares: Tensor) -> str | None:
        if not logits.isfinite().all():
            return "the outputs became NaN or infinite"
        if has_collapsed(shares):
            return f"the predictions collapsed to one class ({shares.max():.0%} are class {shares.argmax()})"
        for entry, earlier in zip(self.history, self.predictions, strict=False):
            # The adversarial stage may split a large class to match the source's mix. Undoing that is no merge.
            if (
                entry["fault"] is None
                and entry["stage"] in ("source", stage)
                and (pair := find_merge(earlier, predictions, self.before_training, self.classes))
            ):
                return f"class {pair[0]} merged into class {pair[1]}"
        return None


def score_to_beat(history: list[Checkpoint], stage: str) -> float:
    """What a checkpoint of this stage must score to be chosen. Step 0 must be beaten outright.

    An adversarial checkpoint needs a clear lead over a refined one: it can split a large class and still score well.
    """
    allowance = {"adversarial": _ADVERSARIAL_HANDICAP, stage: _NOISE, "source": 0}
    healthy = (entry for entry in history if entry["fault"] is None)
    return max((entry["score"] - allowance[entry["stage"]] for entry in healthy), default=-math.inf)


def chosen_checkpoint(history: list[Checkpoint]) -> Checkpoint:
    return next(entry for entry in history if entry["chosen"])


def find_merge(before: Tensor, now: Tensor, neighbours: Tensor, classes: int) -> tuple[int, int] | None:
    """A class that was a group of its own and is now gone, and the class that took its images.

    A class that the target lacks also empties, and rightly. But its images were never a group of their own:
    their neighbours were in the class that they now join.
    """
    had, has = class_shares(before, classes), class_shares(now, classes)
    sizeable = had >= max(0.3 / had.count_nonzero().item(), 8 / len(before))
    for lost in (sizeable & (has < 0.25 * had)).nonzero().flatten().tolist():
        members = before == lost
        went_to, lived_among = class_shares(now[members], classes), class_shares(before[neighbours[members]], classes)
        taker = int(went_to.argmax())
        joined = went_to[taker] > 0.7 and sizeable[taker] and (now[before == taker] == taker).float().mean() > 0.7
        if joined and lived_among[lost] > 0.8 and lived_among[taker] < 0.1:
            return lost, taker
    return None
