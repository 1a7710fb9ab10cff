"""What was chosen, why, and what to expect of it, in figures and in words."""

from dataclasses import asdict, dataclass
from typing import Any

from unshift.adaptation.candidates import Candidate
from unshift.adaptation.search import Search
from unshift.teacher import Accuracy, Labelling
from unshift.teacher.ensemble import NAMES

_WIDE_RANGE = 0.25
_NO_ESTIMATE = 0.6  # beside a range this wide, one figure would mislead


@dataclass(frozen=True)
class Verdict:
    method: str
    description: str
    reason: str
    teacher: list[str]  # empty if there was none
    trust: str | None  # in the labels: "high", "moderate" or "low"
    evidence: str
    before: Accuracy | None
    after: Accuracy | None
    advice: str | None

    def lines(self) -> list[tuple[str, str]]:
        expected = "Not known: that takes a teacher or a few labels."
        if self.before and self.after:
            expected = f"{_shown(self.before)}, unchanged."
            if self.method != "plain":
                expected = f"{_shown(self.before)} before, {_shown(self.after)} after."
        lines = [
            ("Chosen", f"{self.description[0].upper()}{self.description[1:]} ({self.method})."),
            ("Why", self.reason),
            ("Teacher", self.evidence),
            ("Expected accuracy", expected),
        ]
        return lines + ([("Next", self.advice)] if self.advice else [])

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        ranges = {when: fields.pop(when) for when in ("before", "after")}
        return fields | {"expected_accuracy": {when: each and each._asdict() for when, each in ranges.items()}}


def give_verdict(search: Search, chosen: Candidate, reason: str, tested: bool) -> Verdict:
    labelling, teacher = search.labelling, search.teacher.names if search.teacher else []
    before = after = None
    if labelling:
        judged = chosen.answers >= 0
        before, after = labelling.accuracy(search.plain.answers), labelling.accuracy(chosen.answers[judged], judged)

    advice = None
    if labelling is None and search.options.method != "auto":
        advice = (
            None
            if tested or chosen is search.plain
            else "Nothing has shown that this helps; measure it on labelled images with --test."
        )
    elif not tested and (after is None or after.high - after.low > _WIDE_RANGE):
        advice = (
            f"This is unsure, and a few {'more ' * bool(search.problem.known)}labels would settle it: list three or "
            "more images of each class in a CSV, and pass it as --target-labels (target_labels= in Python)."
        )
        if teacher and labelling and NAMES not in labelling.used:
            advice += " Check the order of --classes too, and say what codes mean with --describe."
    evidence = _evidence(teacher, labelling)
    trust = labelling.trust if labelling else None
    return Verdict(chosen.method, chosen.description, reason, teacher, trust, evidence, before, after, advice)


def _evidence(teacher: list[str], labelling: Labelling | None) -> str:
    if labelling is None:
        return "None was used."
    basis = " and ".join(labelling.used) or "the model's own answers"
    sentences = [
        f"{' and '.join(teacher) or 'None was used'}. Trust in the labels is {labelling.trust}.",
        f"From {basis}, similar images get the same class with a kappa of {labelling.coherence:.2f} "
        f"(the plain model: {labelling.model_coherence:.2f}).",
        *(f"{name.capitalize()} {why}." for name, why in labelling.objections.items()),
    ]
    if labelling.checked:
        count, model, others = labelling.checked
        sentences.append(
            f"Of your {count:,} labels, the plain model gets {model:,}, and the others predict {others:,}."
        )
    return " ".join(sentences)


def _shown(accuracy: Accuracy) -> str:
    if accuracy.high - accuracy.low > _NO_ESTIMATE:
        return f"{accuracy.low:.0%} to {accuracy.high:.0%}"
    return f"{accuracy.estimate:.0%} ({accuracy.low:.0%} to {accuracy.high:.0%})"
