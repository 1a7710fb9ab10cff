"""Write a corrupted copy of a folder of images, in ImageNet-C's layout."""

import hashlib
import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from unshift.corruptions import SUITES, corrupt, image_rng, suite_for, suite_named
from unshift.corruptions.apply import check_image
from unshift.data.datasets.manifest import FILE_NAME, Manifest, Recipe
from unshift.data.datasets.parts import Part, part_name
from unshift.data.folder import open_folder
from unshift.data.images import read_image
from unshift.data.loading import OnSkip, map_ahead
from unshift.data.preprocessing import Pixels, Preprocessing
from unshift.errors import UnshiftError
from unshift.files import atomic_output
from unshift.progress import progress_bar

_CROP_SHARE = 224 / 256
_JPEG_QUALITY = 85  # as in ImageNet-C


@dataclass(frozen=True)
class Generated:
    suite: str
    parts: Sequence[Part]
    images: int  # in each part
    largest_short_side: int


def corrupt_folder(
    source: Path,
    output: Path,
    *,
    suite: str | None = None,
    names: Sequence[str] = (),
    severities: Sequence[int] = (),
    size: int | None = None,
    jpeg: bool = False,
    labels: Path | None = None,
    seed: int = 0,
    workers: int | None = None,
    on_skip: OnSkip,
    progress: bool = False,
) -> Generated:
    """Write `output/name/severity/path` for each image. Its bytes depend on the seed, its pixels and its path alone.

    No `names` or `severities` means all of them. No `suite` means the one that fits the first readable image.
    """
    images = open_folder(source, labels=labels)
    if output.resolve().is_relative_to(source.resolve()):
        raise UnshiftError(f"Cannot write to {output}: it is inside the folder of images.")
    files = list(images.files or ())
    folder = source if source.is_dir() else source.parent
    targets = output_names(files, ".JPEG" if jpeg else ".png")

    def read(index: int) -> Pixels:
        return _read(folder / files[index], size)

    first = _first_readable(read, len(files), source)
    suite = suite or suite_for(*first.shape)
    parts = _chosen_parts(suite, names, severities)
    classes = None
    if labels is not None and images.labels is not None and images.classes is not None:
        classes = {target: images.classes[label] for target, label in zip(targets, images.labels, strict=True)}
    digest = hashlib.sha256(json.dumps(files).encode()).hexdigest()
    recipe = Recipe(suite=suite, seed=seed, size=size, jpeg=jpeg, file_names_sha256=digest, labels=classes)
    manifest = _claim(output, recipe)

    def write_all_parts(index: int) -> int | UnshiftError:
        try:
            pixels = read(index)
        except UnshiftError as error:
            return error
        for name, severity in parts:
            corrupted = corrupt(pixels, name, severity, suite=suite, rng=image_rng(seed, name, severity, files[index]))
            _write(corrupted, output / part_name((name, severity)) / targets[index], jpeg)
        return min(pixels.shape[:2])

    short_sides = []
    with progress_bar("Corrupting", len(files), show=progress) as advance:
        for index, result in enumerate(map_ahead(write_all_parts, range(len(files)), workers=workers)):
            if isinstance(result, UnshiftError):
                on_skip(index, result)
            else:
                short_sides.append(result)
            advance(1)
    manifest.finished = [part for part in SUITES[suite].parts if part in (*parts, *manifest.finished)]
    manifest.write(output)
    return Generated(suite, parts, len(short_sides), max(short_sides, default=0))


def output_names(files: Sequence[str], suffix: str) -> list[str]:
    """Each path with the new suffix. Where two would then be one, even on a disk that ignores case, it is appended."""

    def folded(path: object) -> str:
        return unicodedata.normalize("NFC", str(path)).casefold()

    wanted = [str(PurePosixPath(file).with_suffix(suffix)) for file in files]
    claims = Counter(map(folded, wanted))
    claims.update({folded(parent) for file in files for parent in PurePosixPath(file).parents})
    names = []
    for file, name in zip(files, wanted, strict=True):
        if claims[folded(name)] > 1:
            name = file + suffix
            while claims[folded(name)]:
                name += suffix
            claims[folded(name)] = 1
        names.append(name)
    return names


def _chosen_parts(suite_name: str, names: Sequence[str], severities: Sequence[int]) -> list[Part]:
    suite = suite_named(suite_name)
    chosen = [(name, severity) for name in names or suite.names for severity in severities or suite.severities]
    for part in chosen:
        suite.corruption(*part)
    return list(dict.fromkeys(chosen))


def _claim(output: Path, recipe: Recipe) -> Manifest:
    """Mark the folder as generated before any image is in it, unless it holds something else."""
    if output.exists() and not output.is_dir():
        raise UnshiftError(f"Cannot write to {output}: it is not a folder.")
    manifest = Manifest.read(output)
    if manifest is None and any(not entry.name.startswith(".") for entry in output.glob("*")):
        raise UnshiftError(f"Cannot write to {output}: it is not empty, and has no {FILE_NAME} from an earlier run.")
    if manifest is not None and manifest.recipe != recipe:
        field = next(field for field, value in recipe if value != getattr(manifest.recipe, field))
        setting = "list of files" if field == "file_names_sha256" else f"--{field}"
        raise UnshiftError(f"Cannot write to {output}: it was made with another {setting}; choose a new folder.")
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UnshiftError(f"Cannot write to {output}: {error.strerror}.") from error
    manifest = manifest or Manifest(recipe=recipe)
    manifest.write(output)
    return manifest


def _first_readable(read: Callable[[int], Pixels], count: int, source: Path) -> Pixels:
    for index in range(count):
        try:
            return read(index)
        except UnshiftError as error:
            cause = error
    raise UnshiftError(f"No image in {source} is readable. {cause}")


def _read(path: Path, size: int | None) -> Pixels:
    """The image with one channel if its file is grey, and with `size`, cut as ImageNet-C's were."""
    pixels = read_image(path)
    with Image.open(path) as header:
        if Image.getmodebase(header.mode) == "L":
            pixels = pixels[..., :1]
    if size is not None:
        unit = (1.0,) * pixels.shape[2]
        pixels = Preprocessing(size=(size, size), short_side=round(size / _CROP_SHARE), mean=unit, std=unit).fit(pixels)
    try:
        check_image(pixels)
    except UnshiftError as error:
        raise UnshiftError(f"Cannot corrupt {path} without --size. {error}") from error
    return pixels


def _write(pixels: Pixels, path: Path, jpeg: bool) -> None:
    image = Image.fromarray(np.squeeze(pixels, 2) if pixels.shape[2] == 1 else pixels)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(path) as partial:
        if jpeg:
            image.save(partial, "JPEG", quality=_JPEG_QUALITY)
        else:
            image.save(partial, "PNG", compress_level=1)
