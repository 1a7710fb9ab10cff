"""The HTML page of a check."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from unshift.data.imageset import ImageSet
from unshift.data.pixels import to_bytes
from unshift.data.sampling import evenly_spaced
from unshift.drift import wording
from unshift.drift.comparison import LEAST_SIZES, ticks
from unshift.drift.findings import Findings
from unshift.drift.trend import trends
from unshift.errors import UnshiftError
from unshift.evidence.rules import RULES
from unshift.files import PathLike
from unshift.reporting import CHECK_REPORT, Thumbnail, thumbnail, write_page
from unshift.reporting.environment import versions

_CLASSES_SHOWN = 15
_OUTLIERS_SHOWN = 16
_TESTS = {
    "features": "The model's features",
    "statistics": "Image statistics",
    "unusual": "Share of unusual images",
    "confidence": "Drop in confidence",
    "minority": "A minority",
    "class_mix": "Mix of classes (not drift)",
}


class Pair(NamedTuple):
    image: Thumbnail
    nearest: Thumbnail  # without a `uri` if the reference was a saved one


def write_report(path: PathLike, findings: Findings, commands: list[str]) -> None:
    effects = findings.comparison.effects if findings.comparison else {}
    write_page(
        path,
        Path(__file__).with_name("report.html"),
        CHECK_REPORT,
        findings=findings,
        verdict=wording.verdict(findings),
        accuracy=wording.accuracy(findings),
        grounds=wording.grounds(findings),
        commands=commands,
        of_no_class=[(title, text, _some(findings, indices)) for title, text, indices in wording.of_no_class(findings)],
        pairs=_most_changed(findings),
        trends=trends(findings),
        shares=findings.class_mix[:_CLASSES_SHOWN],
        tests=[(_TESTS[name], each, LEAST_SIZES[name], findings.fired(name)) for name, each in effects.items()],
        level=RULES.level,
        facts=_facts(findings),
    )


def _most_changed(findings: Findings) -> list[Pair]:
    """Of the subfolder that has changed most, if drift is a matter of some."""
    reference, model, examples, nearest = (
        findings.reference,
        findings.model,
        findings.focus.examples,
        findings.focus.nearest,
    )
    if reference is None or examples is None or nearest is None:
        return []

    def shown(images: ImageSet | None, index: int, ticked: list[int], file: str) -> Thumbnail:
        caption = ", ".join(findings.class_names[each] for each in ticked) or "no class" * (model.task != "none")
        with suppress(UnshiftError):  # the file has gone since it was read
            if images:
                return thumbnail(to_bytes(images.read(index), model.preprocessing.pixel_max), caption, file)
        return Thumbnail("", caption, file)

    images = findings.images
    own, theirs = (
        [each.nonzero().flatten().tolist() for each in ticks(scan, model.task)]
        for scan in (examples, reference.baseline.scan[nearest])
    )
    return [
        Pair(
            shown(images, index, own[at], findings.shown_file(index)),
            shown(reference.images, row, theirs[at], reference.record.files[row]),
        )
        for at, (index, row) in enumerate(zip(examples.indices.tolist(), nearest.tolist(), strict=True))
    ]


def _some(findings: Findings, indices: list[int]) -> list[Thumbnail]:
    shown = []
    for index in (indices[row] for row in evenly_spaced(len(indices), _OUTLIERS_SHOWN)):
        with suppress(UnshiftError):  # the file has gone since it was read
            pixels = to_bytes(findings.images.read(index), findings.model.preprocessing.pixel_max)
            shown.append(thumbnail(pixels, "", findings.shown_file(index)))
    return shown


def _facts(findings: Findings) -> dict[str, str]:
    images, reference, assessment = findings.images, findings.reference, findings.assessment
    return {
        "Model": findings.model.title,
        "Images": f"{images.name}: {len(images):,}, of which {len(findings.sample):,} were read; "
        f"{findings.distinct:,} without near-duplicates",
        "Reference": f"{reference.record.name}: {reference.record.count:,}" if reference else "None",
        "Teacher": " and ".join(assessment.teacher if assessment else []) or "None",
        "Software": ", ".join(f"{name} {version}" for name, version in versions(findings.model).items()),
    }
