"""The files of a run: checked before the work, and written after it."""

import os
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from unshift.adaptation.result import AdaptResult
from unshift.errors import UnshiftError
from unshift.files import PathLike, beside, check_writable
from unshift.models.weights import WEIGHTS
from unshift.reporting import ADAPTATION_REPORT


@dataclass(frozen=True)
class Outputs:
    weights: PathLike | None
    report: PathLike | None
    resume: Path | None

    @classmethod
    def checked(cls, weights: PathLike | None, report: PathLike | None, resume: PathLike | None) -> "Outputs":
        outputs = cls(weights, report, Path(resume) if resume else beside(weights, ".resume"))
        named = [("weights", weights), ("report", report), *(("run's state", path) for path in outputs.states)]
        for (one, path), (other, second) in combinations(named, 2):
            if path and second and os.path.realpath(path) == os.path.realpath(second):
                raise UnshiftError(f"The {one} and the {other} cannot both be written to {path}.")
        for path, kind in ((weights, WEIGHTS.output), (report, ADAPTATION_REPORT)):
            if path is not None:
                check_writable(path, kind)
        return outputs

    def resume_of(self, part: str) -> Path | None:
        """Where an earlier part of the run, "source" or "adda", is saved."""
        return self.resume and self.resume.with_suffix(f".{part}{self.resume.suffix}")

    @property
    def states(self) -> list[Path]:
        return [path for path in (self.resume, self.resume_of("adda"), self.resume_of("source")) if path]

    @property
    def unfinished(self) -> list[Path]:
        return [path for path in self.states if path.exists()]

    def write(self, result: AdaptResult) -> None:
        if self.weights is not None:
            result.save(self.weights)
        if self.report is not None:
            result.save_report(self.report)
        for path in self.unfinished:
            path.unlink()
