"""The findings as sentences."""

from collections.abc import Sequence

from unshift.drift.findings import Findings
from unshift.drift.part import Part
from unshift.evidence import wording
from unshift.evidence.rules import RULES
from unshift.evidence.scan import FEWEST_IMAGES
from unshift.words import counted, listed

_MOST_DESCRIBED, _MOST_NAMED = 3, 8  # subfolders


def verdict(findings: Findings) -> str:
    if findings.reference is None:
        return "Drift is not known: that takes a reference, such as the training images."
    reference, drifted = findings.reference.record.name, findings.drifted_parts
    others = [part for part in findings.parts if part.drifted is None]
    judged = len(findings.parts) - len(others)
    if findings.local:
        described = "; ".join(_change(part, f" of {part.name}") for part in drifted[:_MOST_DESCRIBED])
        sentences = [f"Drift in {len(drifted):,} of {counted(judged, 'subfolder')}: against {reference}, {described}."]
        sentences += [f"Also drifted: {_named(rest)}."] if (rest := drifted[_MOST_DESCRIBED:]) else []
    elif findings.drifted:
        sentences = [f"Drift: against {reference}, {_change(findings.whole)}."]
        sentences += [f"It shows in {len(drifted):,} of {judged:,} subfolders: {_named(drifted)}."] if drifted else []
    else:
        sentences = _without_drift(findings, reference, judged)
    if others:
        were = f"{counted(len(others), 'subfolder')} {'was' if len(others) == 1 else 'were'}"
        sentences.append(
            f"{were} not judged, for too few different images there or in the reference: {_named(others)}."
        )
    return " ".join(sentences)


def _change(part: Part, whose: str = "") -> str:
    which = "the images" if part.changes.share is None else f"about {part.changes.share:.0%} of the images"
    return f"{which}{whose} are {listed(part.words)}{f', since {part.since}' if part.since else ''}"


def _without_drift(findings: Findings, reference: str, judged: int) -> list[str]:
    scenes, comparison = f"near-duplicates of {counted(findings.distinct, 'scene')}", findings.comparison
    assert comparison is not None
    if findings.drifted is None:
        return [f"Drift is not known: the images are {scenes}, which is too few to judge."]
    if findings.distinct < FEWEST_IMAGES:
        return [f"No drift was found, but the images are {scenes}, where only a large change would show."]
    if comparison.drifted:
        return [
            f"No drift so far: the images differ from {reference}, but no more than chance gives in a year of runs."
        ]
    each = f", in each of the {judged:,} subfolders that were judged" * (judged > 1)
    sentences = [f"No drift: the images are like those of {reference}{each}."]
    if comparison.passes("class_mix"):
        most = findings.class_mix[0]
        sentences.append(
            f"Only the mix of classes has changed: {most.name} is {most.images:.0%}, from {most.reference:.0%}."
        )
    return sentences


def _named(parts: Sequence[Part]) -> str:
    return listed([part.name for part in parts], _MOST_NAMED)


def accuracy(findings: Findings) -> str:
    if (found := findings.accuracy) is None:
        return "Not known."
    usual = findings.reference.record.accuracy if findings.reference else None
    against = "" if usual is None else f", against {usual:.0%} on the reference"
    return f"{wording.about(found).capitalize()}{' without the calibration' * findings.had_calibration}{against}."


def grounds(findings: Findings) -> str:
    """What the accuracy rests on."""
    if findings.model.task == "none":
        return "It is estimated only for a classifier."
    if (assessment := findings.assessment) is None:
        return "With several labels an image, only evaluate can measure it, on labelled images."
    sentences = wording.grounds(assessment.belief)
    if (found := assessment.accuracy) is None:
        sentences.insert(
            0, "There are no grounds for an estimate; labelled images that the model has not learnt would give one."
        )
    elif assessment.labelled and found.high - found.low > RULES.wide_range:
        sentences.append("More labels would narrow the range.")
    return " ".join(sentences)


def of_no_class(findings: Findings) -> list[tuple[str, str, list[int]]]:
    """A title, a sentence and the images' indices, for the outliers and for a group that may be a new class."""
    found = []
    if outliers := findings.outliers:
        count, example = counted(len(outliers), "image"), findings.shown_file(outliers[0])
        found.append(("Outliers", f"The accuracy leaves out {count} of no class, such as {example}.", outliers))
    if group := findings.unknown_group:
        example = findings.shown_file(group[0])
        text = (
            f"At least {len(group):,} images are alike and seem to fit no class, such as {example}. "
            "If they are a new one, name it in `unshift label`."
        )
        found.append(("Unknown group", text, group))
    return found
