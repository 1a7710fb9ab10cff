"""Whether to ship, what was chosen, and what to expect of it, in figures and in words."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unshift.adaptation.candidates import Candidate
from unshift.adaptation.old_site import Retention
from unshift.adaptation.search import Search
from unshift.adaptation.testing import Tested
from unshift.evidence import wording
from unshift.evidence.accuracy import Accuracy, estimate_accuracy
from unshift.evidence.choice import OldSite, gain_draws
from unshift.evidence.rules import RULES
from unshift.words import listed

_LABEL = (
    "Label about {} {}images with `unshift label`, or list them with check's --to-label, and pass the table as "
    "--target-labels (to_label and target_labels= in Python)."
)
_UNPROTECTED = (
    "Unprotected, so the model may now be worse there. To keep both sites, give the training folder before the new one "
    "(source= in Python)."
)
_MOST_NAMED = 5


@dataclass(frozen=True)
class Verdict:
    ship: bool | None  # None if that is not known
    headline: str
    method: str
    description: str
    reason: str
    teacher: list[str]  # empty if there was none
    trust: str | None  # in the pseudo-labels: "high", "moderate" or "low"
    evidence: str
    advice: str | None
    expected_accuracy: dict[str, dict[str, float] | None] | None
    source_accuracy: dict[str, float] | None
    lines: list[tuple[str, str]]  # all that follows the headline, each with its title

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "lines"}


def give_verdict(search: Search, chosen: Candidate, reason: str, tested: Tested | None) -> Verdict:
    belief, source, changed = search.belief, search.survey.source, chosen is not search.plain
    answers = chosen.fair_answers(belief)
    before, after = estimate_accuracy(belief, search.plain.answers), estimate_accuracy(belief, answers)
    old_site = search.retention(chosen)
    ship, headline = _headline(changed, gain_draws(belief, answers), old_site, tested)

    advice = None
    if not tested and (after is None or after.high - after.low > RULES.wide_range or ship is None):
        more, count = "more " * bool(search.survey.problem.known), RULES.labels_to_ask(belief.evidence.classes)
        advice = None if search.survey.drifted is False and not changed else _LABEL.format(count, more)
    evidence = (
        " ".join(wording.grounds(belief) + _remarks(search, chosen)) or "There is none but the model's own answers."
    )
    lines = [
        ("New site", _new_site(changed, before, after)),
        ("Test accuracy", tested and "{:.1%} before, {:.1%} after.".format(*tested.accuracy().values())),
        ("Old site", changed and _old_site(old_site, bool(source and source.labelled))),
        ("Chosen", f"{chosen.description[0].upper()}{chosen.description[1:]} ({chosen.method}). {reason}"),
        ("Evidence", evidence),
        ("Next", advice),
    ]
    sureness = estimate_accuracy(belief, belief.guesses.argmax(1))
    trust = sureness and ("high" if sureness.estimate >= 0.9 else "moderate" if sureness.estimate >= 0.7 else "low")
    ranges = {"before": before and before._asdict(), "after": after and after._asdict()}
    return Verdict(
        ship,
        headline,
        chosen.method,
        chosen.description,
        reason,
        search.survey.teacher.names if search.survey.teacher else [],
        trust or ("low" if belief.used else None),
        evidence,
        advice,
        ranges if before or after else None,
        _accuracies(old_site.held_out) if old_site else None,
        [(title, text) for title, text in lines if isinstance(text, str)],
    )


def _headline(
    changed: bool, gains: np.ndarray | None, old_site: Retention | None, tested: Tested | None
) -> tuple[bool | None, str]:
    if not changed:
        return False, "Nothing new to ship: keep the model that you have."
    if old_site and not old_site.is_kept():
        return False, "Do not ship it to the old site: it is worse there."
    if tested:
        was, now = tested.accuracy().values()
        better, worse = now > was, now <= was
    elif gains is not None:
        better, worse = (gains > 0).mean() >= RULES.certainty_to_ship, np.median(gains) <= 0
    else:
        return None, "Do not ship it yet: nothing has measured whether it is better."
    if worse:
        return False, "Do not ship it: it is no better on the new images."
    if not better:
        return None, "Do not ship it yet: it seems better on the new images, but that may be chance."
    if old_site:
        return True, "Ship it: it is better on the new images, with no clear loss at the old site."
    return True, "Ship it to the new site only: it is better there, and the old site was not tested."


def _new_site(changed: bool, before: Accuracy | None, after: Accuracy | None) -> str:
    if not (before and after):
        return "There are no grounds for an estimate of accuracy."
    if not changed:
        return f"Expect {wording.about(before)}, unchanged."
    return f"Expect {wording.about(after)}, where the plain model has {wording.about(before)}."


def _old_site(old_site: Retention | None, labelled: bool) -> str:
    if old_site is None:
        return _UNPROTECTED
    before, after = _accuracies(old_site.held_out).values()
    held_out = f"{len(old_site.held_out.before):,} source images that adapting held out"
    if not labelled:
        return f"It keeps {after:.0%} of the plain model's answers on {held_out}. They have no labels."
    said = f"{before:.0%} before and {after:.0%} after, on {held_out}. Your model may have been trained on them."
    if not old_site.whole.is_kept():
        said += " On all the source images it falls from {before:.0%} to {after:.0%}.".format(
            **_accuracies(old_site.whole)
        )
    elif old_site.is_kept() and (loss := old_site.held_out.possible_loss()) > RULES.most_lost:
        said += f" So few could hide a loss of {100 * loss:.0f} points: evaluate both models on test images from there."
    return said


def _accuracies(old_site: OldSite) -> dict[str, float]:
    return {when: right.float().mean().item() for when, right in old_site._asdict().items()}


def _remarks(search: Search, chosen: Candidate) -> list[str]:
    source, names, remarks = search.survey.source, search.survey.problem.model.classes, []
    if chosen.taught is not None and search.belief.used and not search.belief.grounded:
        remarks.append(f"It learnt classes that were guessed from {listed(search.belief.used)}.")
        remarks.append("If those are wrong, as is likelier with another mix of classes, it may be much worse.")
    if chosen.method == "pooled-bn" and not search.belief.grounded:
        remarks.append(
            "The folder was taken to have about the usual mix of classes; if it has not, the result may be worse."
        )
    if source and (missing := [names[each] if names else str(each) for each in source.missing]):
        which = listed([*map(repr, missing)], _MOST_NAMED)
        remarks.append(f"The source has no image of {which}, so the old site's figure leaves that out.")
    if source and (shared := int(source.shared.sum())):
        remarks.append(f"The source overlaps the target: {shared:,} images are in both, and count as the source's.")
    return remarks
