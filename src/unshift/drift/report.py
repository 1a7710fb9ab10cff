"""The HTML page of a check."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from unshift.data.imageset import ImageSet
from unshift.data.pixels import to_bytes
from unshift.drift import wording
from unshift.drift.comparison import LEAST_SIZES, ticks
from unshift.drift.findings import Findings
from unshift.errors import UnshiftError
from unshift.evidence.duplicates import firsts
from unshift.evidence.rules import RULES
from unshift.files import PathLike
from unshift.reporting import CHECK_REPORT, Thumbnail, thumbnail, write_page
from unshift.reporting.environment import versions

_PAIRS_SHOWN = 8
_CLASSES_SHOWN = 15
_TESTS = {
    "features": "The model's features",
    "statistics": "Image statistics",
    "unusual": "Share of unusual images",
    "confidence": "Drop in confidence",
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
        pairs=_most_changed(findings),
        shares=findings.class_mix[:_CLASSES_SHOWN],
        tests=[(_TESTS[name], each, LEAST_SIZES[name], findings.fired(name)) for name, each in effects.items()],
        level=RULES.level,
        facts=_facts(findings),
    )


def _most_changed(findings: Findings) -> list[Pair]:
    """One of each group of near-duplicates."""
    comparison, reference, model = findings.comparison, findings.reference, findings.model
    if comparison is None or reference is None:
        return []

    def shown(images: ImageSet | None, index: int, ticked: list[int], file: str) -> Thumbnail:
        caption = ", ".join(findings.class_names[each] for each in ticked) or "no class"
        with suppress(UnshiftError):  # the file has gone since it was read
            if images:
                return thumbnail(to_bytes(images.read(index), model.preprocessing.pixel_max), caption, file)
        return Thumbnail("", caption, file)

    order = comparison.novelty.argsort(descending=True, stable=True)
    rows = order[firsts(comparison.groups[order])[:_PAIRS_SHOWN]]
    nearest, images = comparison.nearest[rows], findings.images
    own, theirs = (
        [each.nonzero().flatten().tolist() for each in ticks(scan, model.task)]
        for scan in (findings.sample[rows], reference.baseline.scan[nearest])
    )
    return [
        Pair(
            shown(images, index, own[at], images.files[index] if images.files else str(index)),
            shown(reference.images, row, theirs[at], reference.record.files[row]),
        )
        for at, (index, row) in enumerate(zip(findings.sample.indices[rows].tolist(), nearest.tolist(), strict=True))
    ]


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
