"""What each collection's fine-tuned ResNet-18 makes of its own site, of the others, and of a failing camera."""

import csv
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.subjects import COLLECTIONS, open_domain, source_model
from unshift.corruptions.camera import CAMERA_SHIFTS
from unshift.corruptions.pictures import to_picture, to_pixels
from unshift.drift.comparison import Baseline
from unshift.errors import warn_of_skip
from unshift.evidence.scan import Scan, Scanner
from unshift.models.task import Task

TASK = Task()
DEVELOPMENT = ("steel", "blood", "sonar", "office")  # the rules were set on their train/, and on nothing else
FAULTS = dict(zip(COLLECTIONS, ["grain", "low_resolution", "low_light"] * 3, strict=True))
STAGES = 6  # of a fault, with amounts from 0.1 to 0.6
OF_ANOTHER_SITE, OF_A_STAGE = 120, 50  # images


class Reading(NamedTuple):
    scan: Scan
    truth: torch.Tensor

    @property
    def right(self) -> torch.Tensor:
        return (self.scan.logits.argmax(1) == self.truth).float()

    def rows(self, rows) -> "Reading":
        return Reading(self.scan[torch.as_tensor(rows)], self.truth[torch.as_tensor(rows)])

    def draw(self, count: int, rng: np.random.Generator) -> "Reading":
        return self.rows(rng.permutation(len(self.truth))[:count])

    def joined(self, *others: "Reading") -> "Reading":
        scans, truths = zip(self, *others, strict=True)
        return Reading(Scan.joined(list(scans)), torch.cat(truths))


@dataclass
class Site:
    """A collection's first site. The reference is its train/; to develop, half of that stands in for test/."""

    collection: str
    split: str
    data: Path
    models: Path
    work: Path

    @property
    def name(self) -> str:
        return COLLECTIONS[self.collection][0]

    @cached_property
    def reference(self) -> Reading:
        whole = self._read(self.name, "train")
        return whole.rows(~self._held_out) if self.split == "train" else whole

    @cached_property
    def baseline(self) -> Baseline:
        return Baseline.of(self.reference.scan, TASK)

    @cached_property
    def fresh(self) -> Reading:
        whole = self._read(self.name, self.split)
        return whole.rows(self._held_out) if self.split == "train" else whole

    @cached_property
    def others(self) -> dict[str, Reading]:
        return {site: self._read(site, self.split, OF_ANOTHER_SITE) for site in COLLECTIONS[self.collection][1:]}

    @cached_property
    def stages(self) -> list[Reading]:
        return [self._read(self.name, "test", OF_A_STAGE, stage) for stage in range(1, STAGES + 1)]

    @cached_property
    def _held_out(self) -> torch.Tensor:
        """Half of train/, with each person, specimen or scene on one side."""
        files, table = open_domain(self.data, f"{self.collection}/{self.name}").files, "groups.csv"
        groups = {}
        if (path := self.data / "real" / self.collection / table).exists():
            groups = dict(row[:2] for row in csv.reader(path.read_text().splitlines()))
        named = [groups.get(f"{self.name}/train/{file}", file) for file in files]
        numbers = np.unique(named, return_inverse=True)[1]
        held_out = np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] % 2 == 1
        return torch.from_numpy(held_out)[self._read(self.name, "train").scan.indices]

    @cached_property
    def _scanner(self) -> Scanner:
        with torch.enable_grad():
            model = source_model("fine-tuned", f"{self.collection}/{self.name}", self.data, self.models)
        return Scanner(model, warn_of_skip)

    def _read(self, site: str, split: str, most: int | None = None, stage: int = 0) -> Reading:
        path = self.work / f"{self.collection}-{site}-{split}-{stage}.pt"
        if not path.exists():
            clean, fault = open_domain(self.data, f"{self.collection}/{site}", split), FAULTS[self.collection]

            def faulty(at: int) -> np.ndarray:
                return to_pixels(
                    CAMERA_SHIFTS[fault](to_picture(clean.read(at)), stage / 10, np.random.default_rng(at))
                )

            rows = np.random.default_rng(stage).permutation(len(clean))[:most]
            scan = self._scanner.read(replace(clean, read=faulty) if stage else clean, rows)
            torch.save((vars(scan), torch.from_numpy(clean.labels)[scan.indices]), path)
        fields, truth = torch.load(path, weights_only=True)
        return Reading(Scan(**fields), truth)
