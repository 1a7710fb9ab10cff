"""The demo's images. They need no download: matplotlib has the fonts, and scikit-learn the handwriting."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from sklearn.datasets import load_digits

from unshift.errors import UnshiftError

_NOTE = "about.txt"
_ABOUT = """Written by `unshift demo`. Each folder has a subfolder for each digit.

train/             The old site: printed digits, on which model.safetensors was trained
printed/           More of the same, on which the old site is measured
handwritten/       The new site: handwriting, to which adapted.safetensors was adapted
handwritten-test/  More handwriting, on which the new site is measured
scanned/           printed/, as a bad scanner gives it. calibration.safetensors corrects that.

labels.csv labels the images of handwritten/ that `unshift label` asks about. The demo answered in your place, from the
subfolders' names, which no other step reads as labels of that folder.

The handwriting is scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak).
"""
_FONTS = ("DejaVuSans*.ttf", "DejaVuSerif*.ttf", "STIXGeneral*.ttf", "cmr10.ttf", "cmss10.ttf", "cmtt10.ttf")
_SIDE, _DRAWN_AT = 28, 72
_TRAINING, _TESTED = 1500, 400

Digits = list[tuple[Image.Image, int]]


def write_folders(folder: Path) -> None:
    """Those of an earlier run stay as they are."""
    if not (folder / _NOTE).is_file() and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UnshiftError(f"{folder} holds something else than an earlier demo; choose another with --folder.")
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / _NOTE).exists():
        (folder / _NOTE).write_text(_ABOUT)
    rng = np.random.default_rng(0)
    printed, handwritten = list(_printed(_TRAINING + _TESTED, rng)), _handwritten()
    sets = {
        "train": printed[:_TRAINING],
        "printed": printed[_TRAINING:],
        "scanned": [(_scanned(image, rng), digit) for image, digit in printed[_TRAINING:]],
        "handwritten": handwritten[:-_TESTED],
        "handwritten-test": handwritten[-_TESTED:],
    }
    for name, digits in sets.items():
        if not (folder / name).exists():
            _write(digits, folder / name)


def _write(digits: Digits, folder: Path) -> None:
    with TemporaryDirectory(prefix=".", suffix=".partial", dir=folder.parent) as scratch:
        for number, (image, digit) in enumerate(digits):
            path = Path(scratch, folder.name, str(digit), f"{number:04}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path)
        Path(scratch, folder.name).rename(folder)


def _printed(count: int, rng: np.random.Generator) -> Iterator[tuple[Image.Image, int]]:
    files = sorted(path for pattern in _FONTS for path in Path(matplotlib.get_data_path(), "fonts/ttf").glob(pattern))
    fonts = [ImageFont.truetype(path, _DRAWN_AT) for path in files if "Display" not in path.name]  # those lack digits
    for number in range(count):
        page, font = Image.new("L", (2 * _DRAWN_AT, 2 * _DRAWN_AT)), fonts[rng.integers(len(fonts))]
        ImageDraw.Draw(page).text((_DRAWN_AT, _DRAWN_AT), str(number % 10), 255, font, anchor="mm")
        page = page.rotate(rng.uniform(-6, 6), Image.Resampling.BILINEAR)
        side = int(rng.integers(_SIDE - 8, _SIDE - 1))
        digit, image = ImageOps.contain(page.crop(page.getbbox()), (side, side)), Image.new("L", (_SIDE, _SIDE))
        left, top = (_SIDE - np.array(digit.size)) // 2 + rng.integers(-1, 2, 2)
        image.paste(digit, (int(left), int(top)))
        yield image, number % 10


def _scanned(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Faded, grey and grainy."""
    levels = rng.uniform(0.25, 0.4) * np.asarray(image) + rng.uniform(60, 110) + rng.normal(0, 7, (_SIDE, _SIDE))
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def _handwritten() -> Digits:
    data = load_digits()
    images = (Image.fromarray((levels * 255 / 16).astype(np.uint8)) for levels in data.images)
    return [(image.resize((_SIDE, _SIDE)), int(digit)) for image, digit in zip(images, data.target, strict=True)]
