"""The source as `adapt` uses it: a part to train on, and a part that only measures what the old site keeps."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from unshift.adaptation.candidates import hold_out
from unshift.adaptation.lesson import Lesson
from unshift.data.sampling import even_sample
from unshift.drift.comparison import FEWEST_DISTINCT, Baseline
from unshift.evidence.choice import OldSite
from unshift.evidence.domain import Domain
from unshift.evidence.duplicates import find_groups
from unshift.evidence.scan import Scan, Scanner
from unshift.models.network import Network

_MOST_COMPARED = 400
_EXAMPLES, _EXAMPLES_A_CLASS = 256, 8


class Retention(NamedTuple):
    """The held-out images are a fair test, but few. All the images flatter a learner, but show a smaller loss."""

    held_out: OldSite
    whole: OldSite

    def is_kept(self) -> bool:
        return self.held_out.is_kept() and self.whole.is_kept()


@dataclass(frozen=True)
class Source:
    domain: Domain  # its labels are the true ones, or else the model's answers
    scan: Scan
    features: Tensor
    labelled: bool
    held_out: Tensor
    shared: Tensor  # for each image of the target, whether the source has it too

    @staticmethod
    def of(whole: Domain, scanner: Scanner, target: Domain, most: int) -> "Source":
        domain = whole.sample(most)
        scan, labelled = scanner.scan(domain), domain.images.labels is not None
        if not labelled:
            domain = replace(domain, images=replace(domain.images, labels=scan.logits.argmax(1).numpy()))
        own, theirs = ([each.images.key(row) for row in range(len(each))] for each in (domain, target))
        groups = find_groups(scan)
        groups = groups if groups.max() >= FEWEST_DISTINCT else torch.arange(len(groups))
        held_out = hold_out(torch.as_tensor(domain.images.labels), groups, torch.from_numpy(np.isin(own, theirs)))
        return Source(
            domain,
            scan,
            scanner.readout(scan, domain).features,
            labelled,
            held_out,
            torch.from_numpy(np.isin(theirs, own)),
        )

    @property
    def classes(self) -> Tensor:
        return torch.as_tensor(self.domain.images.labels)

    @property
    def missing(self) -> list[int]:
        """The model's classes that it lacks."""
        return (torch.bincount(self.classes, minlength=self.scan.logits.shape[1]) == 0).nonzero().flatten().tolist()

    @property
    def lesson(self) -> Lesson:
        return Lesson(self.domain, one_hot(self.classes, self.scan.logits.shape[1]).float(), (~self.held_out).float())

    def has_drifted(self, target: Scan, scanner: Scanner) -> bool | None:
        """By the tests of `check`. None if the source is too small for them."""
        target = target if self.shared.all() else target[~self.shared]
        own, target = (each[torch.randperm(len(each))[:_MOST_COMPARED]] for each in (self.scan, target))
        baseline = Baseline.of(own, scanner.model.task)
        return baseline.compare(target, scanner.model.task).drifted if len(baseline.scan) >= FEWEST_DISTINCT else None

    def judge(self, network: Network, changed: bool) -> Retention:
        held_out = self._compare(network, self.held_out, bfloat16=False)
        # Without labels, a changed answer may as well be a mended one, and so many images would always show some.
        if not (changed and self.labelled):
            return Retention(held_out, held_out)
        learnt = self._compare(network, ~self.held_out, self.domain.bfloat16)
        return Retention(held_out, OldSite(*map(torch.cat, zip(held_out, learnt, strict=True))))

    def _compare(self, network: Network, among: Tensor, bfloat16: bool) -> OldSite:
        after = replace(self.domain[among.nonzero()[:, 0]], bfloat16=bfloat16).read(network).logits
        return OldSite(*(each.argmax(1) == self.classes[among] for each in (self.scan.logits[among], after)))


def example_rows(source: Domain, classes: int) -> np.ndarray:
    """Those that the teacher sees."""
    return even_sample(len(source), max(_EXAMPLES, _EXAMPLES_A_CLASS * classes), source.images.labels)
