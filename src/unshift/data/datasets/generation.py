"""Write a corrupted copy of a folder of images, in ImageNet-C's layout."""

import hashlib
import json
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from unshift.corruptions import SUITES, corrupt, image_rng, suite_for, suite_named
from unshift.corruptions.apply import check_image
from unshift.data.datasets.manifest import FILE_NAME, Manifest, Recipe, locked
from unshift.data.datasets.parts import Part, part_name
from unshift.data.folder import open_folder
from unshift.data.images import read_image
from unshift.data.imageset import NO_CONTENT, ImageSet
from unshift.data.label_sources import Labels
from unshift.data.loading import OnSkip, map_ahead, require_readable
from unshift.data.pixels import Bytes, to_bytes
from unshift.data.preprocessing import Preprocessing
from unshift.errors import FolderError, UnshiftError
from unshift.files import PathLike, atomic_output, is_stdout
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
    source: PathLike,
    output: PathLike,
    *,
    suite: str | None = None,
    names: Sequence[str] = (),
    severities: Sequence[int] = (),
    size: int | None = None,
    jpeg: bool = False,
    labels: Labels | None = None,
    pixel_max: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    on_skip: OnSkip | None = None,
    progress: bool = False,
) -> Generated:
    """Write `output/name/severity/path` for each image. Its bytes depend on the seed, its pixels and its path alone.

    The corruptions are those of Hendrycks and Dietterich (2019), and of Mu and Gilmer (2019) for digits.

    Args:
        source: A folder of images, or one image.
        output: A new or empty folder, or one that a run on the same images with the same settings wrote.
        suite: "imagenet", "cifar10" or "mnist". By default, the one that fits the first readable image.
        names: The corruptions. By default, all of the suite's.
        severities: From 1 to 5. By default, all.
        size: Scale and crop to this side first, as ImageNet-C does.
        jpeg: Write JPEG at ImageNet-C's quality, and not PNG.
        labels: A table or a mapping of labels, to record with the result.
        pixel_max: The value of white in deep images that declare none.
        seed: Fixes every random choice.
        workers: The number of threads.
        on_skip: Told of each unreadable file. Without it, such a file raises.
        progress: Show a progress bar.

    Returns:
        The suite, the parts that were written, and the number of images in each.

    Example:
        >>> corrupt_folder("photos", "photos-c", names=["fog"], severities=[3], size=224)
    """
    _check_output(source := Path(source), output := Path(output))
    if pixel_max is not None and not 0 < pixel_max < np.inf:
        raise UnshiftError(f"The pixel maximum must be a positive number, not {pixel_max}.")
    images = _prepared(open_folder(source, labels=labels, keep_grey=True), size, pixel_max)
    files = list(images.files or ())
    targets = output_names(files, ".JPEG" if jpeg else ".png")
    first = _first_readable(images)
    suite = suite or suite_for(*first.shape)
    parts = _chosen_parts(suite, names, severities)
    classes = None
    if labels is not None and images.labels is not None and images.classes is not None:
        classes = {target: images.classes[label] for target, label in zip(targets, images.labels, strict=True)}
    recipe = Recipe(
        suite=suite,
        seed=seed,
        size=size,
        jpeg=jpeg,
        file_names_sha256=hashlib.sha256(json.dumps(files).encode()).hexdigest(),
        labels=classes,
        content_sha256=_content_digest(images, workers),
        pixel_max=pixel_max,
    )

    def corrupted(index: int, pixels: Bytes, part: Part) -> tuple[Path, Bytes]:
        result = corrupt(pixels, *part, suite=recipe.suite, rng=image_rng(seed, *part, files[index]))
        return output / part_name(part) / targets[index], result

    def made_from_these(part: Part) -> bool:
        readable = ((index, _read(images, index)) for index in range(len(images)))
        made = (corrupted(index, pixels, part) for index, pixels in readable if isinstance(pixels, np.ndarray))
        return all(not path.exists() or _holds(path, pixels, jpeg) for path, pixels in made)

    def write_all_parts(index: int) -> int | UnshiftError:
        if isinstance(pixels := _read(images, index), UnshiftError):
            return pixels
        for part in parts:
            _write(*corrupted(index, pixels, part), jpeg)
        return min(pixels.shape[:2])

    _record(output, recipe, [], made_from_these)
    short_sides = {}
    with progress_bar("Corrupting", len(files), show=progress) as advance:
        for index, result in enumerate(map_ahead(write_all_parts, range(len(files)), workers=workers)):
            if not isinstance(result, UnshiftError):
                short_sides[index] = result
            elif on_skip is None:
                raise result
            else:
                on_skip(index, result)
            advance(1)
    require_readable(images, list(short_sides))
    _record(output, recipe, parts, made_from_these)
    return Generated(suite, parts, len(short_sides), max(short_sides.values()))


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


def _check_output(source: Path, output: Path) -> None:
    if is_stdout(output):
        raise UnshiftError("The output is a folder, so it cannot go to standard output.")
    if Path(os.path.realpath(output)).is_relative_to(os.path.realpath(source)):
        raise UnshiftError(f"Cannot write to {output}: it is inside the folder of images.")
    if os.path.lexists(output) and not os.path.isdir(output):
        raise UnshiftError(f"Cannot write to {output}: it is not a folder.")


def _record(output: Path, recipe: Recipe, finished: Sequence[Part], made_from_these: Callable[[Part], bool]) -> None:
    """Mark the folder as this recipe's, unless it holds something else, and add to its finished parts."""
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UnshiftError(f"Cannot write to {output}: {error.strerror}.") from error
    with locked(output):
        earlier = Manifest.read(output)
        if earlier is None and any(not entry.name.startswith(".") for entry in output.iterdir()):
            raise UnshiftError(
                f"Cannot write to {output}: it is not empty, and has no {FILE_NAME} from an earlier run."
            )
        if earlier is not None and (difference := _difference(earlier, recipe, made_from_these)):
            raise UnshiftError(f"Cannot write to {output}: it was made {difference}; choose a new folder.")
        parts = {*finished, *(earlier.finished if earlier else ())}
        Manifest(recipe=recipe, finished=[part for part in SUITES[recipe.suite].parts if part in parts]).write(output)


def _difference(earlier: Manifest, recipe: Recipe, made_from_these: Callable[[Part], bool]) -> str | None:
    fields = {field for field, value in recipe if value != getattr(earlier.recipe, field)}
    if earlier.recipe.pixel_max is None and not earlier.finished:  # that run may have stopped to ask for it
        fields.discard("pixel_max")
    if "file_names_sha256" in fields:
        return "with another list of files"
    if settings := sorted(fields - {"content_sha256"}):
        return f"with another --{settings[0].replace('_', '-')}"
    # Version 1 has no digest of the images, so one of its parts is made again and compared.
    if fields and (earlier.recipe.content_sha256 or not all(map(made_from_these, earlier.finished[:1]))):
        return "from other images of the same names"
    return None


def _content_digest(images: ImageSet, workers: int | None) -> str:
    keys = map_ahead(images.key, range(len(images)), workers=workers)
    return hashlib.sha256(b"".join(bytes.fromhex(key) for key in keys if int(key, 16) != NO_CONTENT)).hexdigest()


def _prepared(images: ImageSet, size: int | None, pixel_max: float | None) -> ImageSet:
    """The images in 8 bits, for which the corruptions are defined, and with `size`, cut as ImageNet-C's were."""

    def read(index: int) -> Bytes:
        image = images.read(index)
        if size is not None:
            unit, side = (1.0,) * image.shape[2], round(size / _CROP_SHARE)
            image = Preprocessing(size=(size, size), short_side=side, mean=unit, std=unit, pixel_max=pixel_max).fit(
                image
            )
        pixels = to_bytes(image, pixel_max)
        try:
            check_image(pixels)
        except UnshiftError as error:
            file = f"{images.name}/{(images.files or ())[index]}"
            raise UnshiftError(f"Cannot corrupt {file} without --size. {error}") from error
        return pixels

    return replace(images, read=read)


def _read(images: ImageSet, index: int) -> Bytes | UnshiftError:
    try:
        return to_bytes(images.read(index))
    except FolderError:
        raise
    except UnshiftError as error:
        return error


def _first_readable(images: ImageSet) -> Bytes:
    for index in range(len(images)):
        if not isinstance(pixels := _read(images, index), UnshiftError):
            return pixels
    raise UnshiftError(f"No image in {images.name} is readable. {pixels}")


def _save(pixels: Bytes, file: Path | BytesIO, jpeg: bool) -> None:
    image = Image.fromarray(np.squeeze(pixels, 2) if pixels.shape[2] == 1 else pixels)
    if jpeg:
        image.save(file, "JPEG", quality=_JPEG_QUALITY)
    else:
        image.save(file, "PNG", compress_level=1)


def _holds(path: Path, pixels: Bytes, jpeg: bool) -> bool:
    _save(pixels, content := BytesIO(), jpeg)
    return np.array_equal(read_image(path), read_image(Image.open(content)))


def _write(path: Path, pixels: Bytes, jpeg: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(path) as partial:
        _save(pixels, partial, jpeg)
