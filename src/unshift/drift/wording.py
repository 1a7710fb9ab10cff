"""The findings as sentences."""

from collections.abc import Sequence

from unshift.drift.advice import WIDE_RANGE
from unshift.drift.findings import Findings
from unshift.drift.reading import FEWEST_IMAGES


def verdict(findings: Findings) -> str:
    comparison = findings.comparison
    if comparison is None or findings.reference is None:
        return "Drift is not known: that takes a reference, such as the training images."
    reference = findings.reference.record.name
    if comparison.drifted:
        share = findings.changes.share
        which = "the images" if share is None else f"about {share:.0%} of the images"
        return f"Drift: against {reference}, {which} are {_listed(findings.changes.words)}."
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
    whose = " without the calibration" * findings.had_calibration
    usual = findings.reference.record.accuracy if findings.reference else None
    against = "" if usual is None else f", against {usual:.0%} on the reference"
    if found.low == found.high:
        return f"{found.estimate:.0%}{whose}{against}."
    return f"About {found.estimate:.0%}{whose} ({found.low:.0%} to {found.high:.0%}){against}."


def grounds(findings: Findings) -> str:
    """What the accuracy rests on."""
    if (assessment := findings.assessment) is None:
        return "With several labels an image, only evaluate can measure it, on labelled images."
    if assessment.accuracy is None:
        return "There are no grounds for an estimate without a teacher or labels."
    sentences = []
    if assessment.checked:
        sentences.append(f"The model gets {assessment.right:,} of {assessment.checked:,} labelled images right.")
    if assessment.opinion:
        labelling = assessment.opinion.labelling
        if labelling.used:
            sentences.append(
                f"The teacher labelled {len(assessment.reading):,} images from {_listed(labelling.used)}; "
                f"trust in it is {labelling.trust}."
            )
        elif assessment.checked:
            sentences.append("The teacher has no opinion of its own on these classes.")
        else:
            sentences.append("This is a guess: the teacher has no opinion of its own, so there are no firm grounds.")
        sentences += [f"{name.capitalize()} {why}." for name, why in labelling.objections.items()]
        if not labelling.used and not findings.model.classes:
            sentences.append("The model has no class names; give them with --classes.")
    if assessment.checked and assessment.accuracy.high - assessment.accuracy.low > WIDE_RANGE:
        sentences.append("More labels would narrow the range.")
    return " ".join(sentences)


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
