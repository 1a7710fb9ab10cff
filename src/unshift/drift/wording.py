"""The findings as sentences."""

from unshift.drift.findings import Findings
from unshift.evidence import wording
from unshift.evidence.rules import RULES
from unshift.evidence.scan import FEWEST_IMAGES


def verdict(findings: Findings) -> str:
    comparison = findings.comparison
    if comparison is None or findings.reference is None:
        return "Drift is not known: that takes a reference, such as the training images."
    reference = findings.reference.record.name
    if comparison.drifted:
        share = findings.changes.share
        which = "the images" if share is None else f"about {share:.0%} of the images"
        return f"Drift: against {reference}, {which} are {wording.listed(findings.changes.words)}."
    sentence = f"No drift: the images are like those of {reference}."
    if findings.distinct < FEWEST_IMAGES:
        scenes = f"{findings.distinct} scene{'s' * (findings.distinct > 1)}"
        return (
            f"No drift was found, but the images are near-duplicates of {scenes}, where only a gross change would show."
        )
    if comparison.passes("class_mix"):
        most = findings.class_mix[0]
        sentence += (
            f" Only the mix of classes has changed: {most.name} is {most.images:.0%}, from {most.reference:.0%}."
        )
    return sentence


def accuracy(findings: Findings) -> str:
    if (found := findings.accuracy) is None:
        return "Not known."
    usual = findings.reference.record.accuracy if findings.reference else None
    against = "" if usual is None else f", against {usual:.0%} on the reference"
    return f"{wording.about(found).capitalize()}{' without the calibration' * findings.had_calibration}{against}."


def grounds(findings: Findings) -> str:
    """What the accuracy rests on."""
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
