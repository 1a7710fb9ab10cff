"""What `adapt` returns."""

from dataclasses import dataclass, field
from typing import Any

from unshift.adaptation.findings import Findings
from unshift.adaptation.verdict import Verdict
from unshift.files import PathLike
from unshift.models.model import Model
from unshift.reporting.notebook import notebook_html


@dataclass(frozen=True)
class AdaptResult:
    """The adapted `.model`, the `.method` that made it, and the verdict, which is what `print` shows."""

    model: Model = field(repr=False)
    verdict: Verdict
    findings: Findings = field(repr=False)

    @property
    def method(self) -> str:
        return self.verdict.method

    @property
    def outliers(self) -> list[str]:
        """The target's files that seem to be of no class, or are labelled so, as paths inside its folder."""
        return self.findings.outliers

    @property
    def lines(self) -> list[tuple[str, str]]:
        """All that follows the headline, with the next step last."""
        return sorted([*self.verdict.lines, *self.findings.lines], key=lambda line: line[0] == "Next")

    def __str__(self) -> str:
        return "\n".join([self.verdict.headline, *(f"{name}: {text}" for name, text in self.lines)])

    def _repr_html_(self) -> str:
        return notebook_html(str(self), self.save_report)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON. `accuracy` is that on the test images, if there were any."""
        findings = self.findings
        return self.verdict.to_dict() | {
            "images": len(findings.before),
            "changed": int((findings.before != findings.after).sum()),
            "outliers": findings.outliers,
            "unsure": findings.unsure and findings.unsure._asdict(),
            "added_classes": findings.added,
            "candidates": findings.candidates,
            "accuracy": findings.tested and findings.tested.accuracy(),
            "warnings": findings.problems,
            "history": findings.history,
        }

    def save(self, path: PathLike) -> None:
        """Write the model as one file, which `unshift.load` and every command take."""
        self.model.save(path)

    def save_report(self, path: PathLike) -> None:
        """Write one self-contained HTML page. It holds thumbnails of some of the images."""
        from unshift.adaptation.report import write_report  # matplotlib is slow to import

        write_report(path, self.verdict, self.lines, self.findings)
