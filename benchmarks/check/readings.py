"""Each domain's images, plain and shifted, as one frozen ResNet-18 reads them. Every source's head shares those."""

from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch

from benchmarks.safety.real_shifts import GROUPS
from benchmarks.subjects import RESNET
from unshift.adaptation.source import fit_head
from unshift.corruptions import SUITES, corrupt, image_rng
from unshift.corruptions.camera import CAMERA_SHIFTS
from unshift.corruptions.pictures import to_picture, to_pixels
from unshift.data.imageset import ImageSet
from unshift.data.sources import open_images
from unshift.errors import warn_of_skip
from unshift.evidence.scan import Scan, Scanner
from unshift.loading import load
from unshift.models.model import Model
from unshift.modules import shadow

DOMAINS = [f"{group}/{name}" for group, names in GROUPS.items() for name in names]
PAIRS = [
    (one, other) for one in DOMAINS for other in DOMAINS if one != other and Path(one).parent == Path(other).parent
]
SHIFTED_DOMAINS = [f"{group}/{name}" for group, name in zip(GROUPS, ("bccd", "shop", "lab", "photo"), strict=True)]
SHIFTS = {
    "train": [*SUITES["imagenet"].tuning, "low_light", "colour_cast", "low_resolution"],
    "test": [*SUITES["imagenet"].test, "turned", "swapped"],
}
SHIFTED_IMAGES = 100
FRAMES = 10  # of each scene


def shifted(pixels: np.ndarray, shift: str, key: int) -> np.ndarray:
    rng = image_rng(0, shift, 3, key)
    if shift == "frames":  # a camera that shakes by a few pixels
        top, left = rng.integers(9, size=2)
        return np.pad(pixels, ((4, 4), (4, 4), (0, 0)), "reflect")[top : top + len(pixels), left : left + len(pixels)]
    if shift in CAMERA_SHIFTS:
        return to_pixels(CAMERA_SHIFTS[shift](to_picture(pixels), 0.5, rng))
    if shift in ("turned", "swapped"):
        return np.ascontiguousarray(np.rot90(pixels) if shift == "turned" else pixels[..., ::-1])
    return corrupt(pixels, shift, 3, suite="imagenet", rng=rng)


class Readings:
    """To develop, the head is fitted to one half of train/, and the other half stands in for test/."""

    def __init__(self, data: Path, work: Path, split: str) -> None:
        self.data, self.work, self.split = data, work, split
        self.source = cache(self._source)

    @cached_property
    def scanner(self) -> Scanner:
        return Scanner(load(RESNET, size=160), warn_of_skip)

    def model(self, source: str) -> Model:
        module = shadow(self.scanner.model.module)
        module.fc = self.source(source)[0]
        return self.scanner.model.replace(module=module, classes=self.images(source, "train").classes)

    def images(self, domain: str, split: str, shift: str = "") -> ImageSet:
        images = open_images(self.data / "real" / domain / split)
        if shift == "frames":
            images = images.subset(images.sample(SHIFTED_IMAGES // FRAMES).repeat(FRAMES))
        return replace(images, read=lambda at: shifted(images.read(at), shift, at)) if shift else images

    def stock(self, domain: str, split: str, shift: str = "") -> tuple[Scan, torch.Tensor]:
        """A reading without logits, and its true classes."""
        path = self.work / f"{domain.replace('/', '-')}-{split}-{shift}.pt"
        if not path.exists():
            images = self.images(domain, split, shift)
            reading = self.scanner.read(images, images.sample(1000)[: SHIFTED_IMAGES if shift else None])
            labels = torch.from_numpy(images.labels)[reading.indices]
            torch.save((vars(replace(reading, logits=labels)), labels), path)
        fields, labels = torch.load(path, weights_only=True)
        return Scan(**fields), labels

    def _source(self, domain: str) -> tuple[torch.nn.Linear, Scan, torch.Tensor]:
        """The head, and the reading and the classes of the images that it was fitted to."""
        reading, labels = self.stock(domain, "train")
        rows = slice(len(labels) // 2 if self.split == "train" else 0, None)
        head = fit_head(reading.features[rows], labels[rows].numpy(), False).requires_grad_(False)
        return head, replace(reading[rows], logits=head(reading.features[rows])), labels[rows]

    def target(self, source: str, domain: str, shift: str = "") -> tuple[Scan, torch.Tensor]:
        """Images that the source's head has not seen, with its logits."""
        reading, labels = self.stock(domain, self.split, shift)
        if self.split == "train" and source == domain:
            rows = slice(len(self.stock(domain, "train")[1]) // 2)
            reading, labels = reading[rows], labels[rows]
        return replace(reading, logits=self.source(source)[0](reading.features)), labels
