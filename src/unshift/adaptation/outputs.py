"""The files of a run: checked before the work, and written after it."""

import os
from dataclasses import dataclass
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
        if weights and report and os.path.realpath(weights) == os.path.realpath(report):
            raise UnshiftError(f"The weights and the report cannot both be written to {weights}.")
        for path, kind in ((weights, WEIGHTS.output), (report, ADAPTATION_REPORT)):
            if path is not None:
                check_writable(path, kind)
        return cls(weights, report, Path(resume) if resume else beside(weights, ".resume"))

    def resume_of(self, part: str) -> Path | None:
        """Where an earlier part of the run, "source" or "adda", is saved."""
        return self.resume and self.resume.with_suffix(f".{part}{self.resume.suffix}")

    @property
    def unfinished(self) -> list[Path]:
        paths = self.resume, self.resume_of("adda"), self.resume_of("source")
        return [path for path in paths if path and path.exists()]

    def write(self, result: AdaptResult) -> None:
        if self.weights is not None:
            result.save(self.weights)
        if self.report is not None:
            result.save_report(self.report)
        for path in self.unfinished:
            path.unlink()
