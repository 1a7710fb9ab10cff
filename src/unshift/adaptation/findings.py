"""Gathering what the report shows, while the images are still in memory."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from unshift.adaptation.adda.diagnosis import diagnose
from unshift.adaptation.adda.selection import Checkpoint
from unshift.adaptation.candidates import Candidate
from unshift.adaptation.confidence import Unsure, suggest_unsure
from unshift.adaptation.search import Search
from unshift.adaptation.testing import Tested
from unshift.data.pixels import to_bytes
from unshift.data.sampling import evenly_spaced
from unshift.evidence.domain import Domain
from unshift.models.model import Model
from unshift.modules import placement
from unshift.reporting import Thumbnail, thumbnail
from unshift.reporting.environment import hardware, versions
from unshift.words import listed

_THUMBNAILS = 48
_FEATURES_SHOWN = 250


@dataclass(frozen=True)
class Findings:
    """What the report shows below the verdict."""

    target: str
    facts: dict[str, Any]
    classes: list[str]
    candidates: list[dict[str, Any]]
    before: Tensor  # each target image's class
    after: Tensor
    changed: list[Thumbnail]
    history: list[Checkpoint]  # ADDA's, if it ran
    features: list[Tensor]  # if ADDA was chosen: of the source, and of the target before and after
    tested: Tested | None
    outliers: list[str]
    shown_outliers: list[Thumbnail]
    learnt_outliers: bool  # whether the model was taught a flat answer for them
    unsure: Unsure | None
    added: list[str]  # classes

    @property
    def lines(self) -> list[tuple[str, str]]:
        """What the verdict leaves to say, each with its title."""
        lines = []
        if self.added:
            lines.append(
                ("New classes", f"The model has an output for {listed([*map(repr, self.added)])}, after its own.")
            )
        if count := len(self.outliers):
            taught = " The model was taught to be unsure of them." * self.learnt_outliers
            found = (
                f"{count:,} of {count + len(self.before):,} images seem to be of no class, such as {self.outliers[0]}"
            )
            lines.append(("Outliers", f"{found}; the figures leave them out.{taught}"))
        if unsure := self.unsure:
            shares = {"the outliers": unsure.outliers_marked, "the wrong answers": unsure.errors_marked}
            marked = listed([f"{share:.0%} of {what}" for what, share in shares.items() if share is not None])
            kept = f"keeps {unsure.kept:.0%} of the {'other ' * bool(count)}images"
            lines.append(("Confidence", f"predict --unsure-below {unsure.below:g} marks about {marked}, and {kept}."))
        return lines

    @property
    def problems(self) -> list[str]:
        return diagnose(self.history) if self.history else []


def gather_findings(search: Search, chosen: Candidate, model: Model, tested: Tested | None) -> Findings:
    problem, target, readout = search.survey.problem, search.survey.target, chosen.readout
    classes = model.classes or [str(index) for index in range(readout.logits.shape[1])]
    before, after = search.plain.answers, readout.logits.argmax(1)

    features = []
    if chosen.method == "adda" and search.survey.source:
        of_source = search.survey.source.features
        features = [
            _few(each, _FEATURES_SHOWN) for each in (of_source, search.plain.readout.features, readout.features)
        ]

    facts: dict[str, Any] = {
        "Model": model.title,
        "Target": f"{target.images.name}, {len(problem.target):,} images, {len(problem.known):,} with labels",
        "Source": f"{problem.source.images.name}, {len(problem.source):,} images" if problem.source else "none",
        "Seed": search.options.seed,
        "Hardware": hardware(placement(problem.network)[0]),
        "Versions": ", ".join(map(" ".join, versions(model).items())),
    }
    candidates = [
        {
            "method": each.method,
            "description": each.description,
            "agreement": search.agreement(each) if search.belief.used else None,
            "judged_on": int((each.answers >= 0).sum()),
            "chosen": each is chosen,
        }
        for each in search.candidates
    ]
    changed = _changed(search, before, after, classes)
    junk = search.survey.junk
    outliers = list(junk.images.files or map(str, junk.indices)) if junk else []
    return Findings(
        target.images.name,
        facts,
        classes,
        candidates,
        before,
        after,
        changed,
        search.history,
        features,
        tested,
        outliers,
        _pictures(junk, outliers) if junk else [],
        chosen.taught is not None,
        suggest_unsure(search, chosen),
        search.options.added,
    )


def _pictures(images: Domain, files: list[str]) -> list[Thumbnail]:
    rows = evenly_spaced(len(images), _THUMBNAILS)
    return [thumbnail(to_bytes(images.pixels[row]), "", files[row]) for row in rows]


def _changed(search: Search, before: Tensor, after: Tensor, classes: list[str]) -> list[Thumbnail]:
    """An even sample of the images whose answer changed, in the order of their new classes."""
    rows, target = (before != after).nonzero().flatten(), search.survey.target
    return [
        thumbnail(
            to_bytes(target.pixels[row]),
            f"{classes[before[row]]} → {classes[after[row]]}",
            target.images.files[row] if target.images.files else "",
        )
        for row in _few(rows[after[rows].argsort(stable=True)], _THUMBNAILS).tolist()
    ]


def _few(rows: Tensor, most: int) -> Tensor:
    return rows[evenly_spaced(len(rows), most)] if len(rows) > most else rows
