"""Folders, small models and a small teacher. Each is made once, in the work folder."""

import json
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import unshift
from unshift.data.imageset import ImageSet
from unshift.data.loading import map_ahead
from unshift.models.hub_files import HubFiles

PHOTO, TWELVE_MEGAPIXELS = (500, 375), (4000, 3000)
_TEACHER, _TEACHER_SIDE = "timm/mobilenetv3_large_100.ra_in1k", 64


class Folder(NamedTuple):
    """JPEGs in class folders. Each class is a pattern of colours, under a grain that gives files a photo's size."""

    count: int
    size: tuple[int, int]
    classes: int
    shifted: bool = True

    def __str__(self) -> str:
        return f"{self.count:,} of {self.size[0]}x{self.size[1]}, {self.classes:,} classes"

    def path(self, work: Path) -> Path:
        patterns = np.random.default_rng(0).integers(40, 216, (self.classes, 4, 4, 3))

        def draw(index: int) -> tuple[str, Image.Image]:
            rng, label = np.random.default_rng([index, self.shifted]), index % self.classes
            colours = (patterns[label] + rng.normal(0, 25, (4, 4, 3))) * ((0.8, 0.6, 0.4) if self.shifted else 1)
            smooth = Image.fromarray(colours.clip(16, 235).astype(np.uint8)).resize(self.size)
            grain = rng.integers(14, size=(*self.size[::-1], 1), dtype=np.uint8)
            return f"class_{label:03}/{index}.jpg", Image.fromarray(np.asarray(smooth) + grain)

        site = "new" if self.shifted else "old"
        return _written(work / f"{site}-{self.count}-{self.size[0]}-{self.classes}", self.count, draw)

    def old_site(self) -> "Folder":
        return self._replace(count=min(self.count, max(500, 5 * self.classes)), shifted=False)


def crops(images: ImageSet, count: int, folder: Path) -> Path:
    """`count` different 96x96 crops of real images."""
    read = cache(lambda index: Image.fromarray(images.read(index)))

    def draw(index: int) -> tuple[str, Image.Image]:
        picture, rng = read(index % len(images)), np.random.default_rng(index)
        side = rng.uniform(0.8, 1) * min(picture.size)
        left, top = rng.uniform(0, np.array(picture.size) - side)
        return f"{index}.jpg", picture.resize((96, 96), box=(left, top, left + side, top + side))

    return _written(folder, count, draw)


def small_model(classes: int, work: Path) -> tuple[Path, Path]:
    """A LeNet for the old site, so that a verb's own costs show, and its calibration."""
    weights, calibration = (work / f"{name}-{classes}.safetensors" for name in ("lenet", "calibration"))
    if not calibration.exists():
        images = Folder(max(500, 5 * classes), (32, 32), classes, shifted=False).path(work)
        unshift.train(images, "lenet", norm="batch", epochs=5, batch_size=32, output=weights)
        unshift.calibrate(unshift.load(weights), images).save(calibration)
    return weights, calibration


def small_teacher(work: Path) -> Path:
    """A pretrained MobileNet that takes small images."""
    files, folder = HubFiles(_TEACHER), work / "teacher"
    folder.mkdir(exist_ok=True)
    config = json.loads(files.config.read_text())
    config["pretrained_cfg"]["input_size"] = [3, _TEACHER_SIDE, _TEACHER_SIDE]
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copyfile(files.weights(), folder / files.weights().name)
    return folder


def _written(folder: Path, count: int, draw: Callable[[int], tuple[str, Image.Image]]) -> Path:
    partial = folder.with_name(f"{folder.name}.partial")

    def write(index: int) -> None:
        name, picture = draw(index)
        (partial / name).parent.mkdir(parents=True, exist_ok=True)
        picture.save(partial / name, quality=92)

    if not folder.exists():
        list(map_ahead(write, range(count)))
        partial.rename(folder)
    return folder
