"""What `adapt` returns."""

from dataclasses import dataclass, field
from typing import Any

from unshift.adaptation.findings import Findings
from unshift.adaptation.verdict import Verdict
from unshift.files import PathLike
from unshift.models.model import Model


@dataclass(frozen=True)
class AdaptResult:
    """The adapted `.model`, the `.method` that made it, and the verdict, which is what `print` shows."""

    model: Model = field(repr=False)
    verdict: Verdict
    findings: Findings = field(repr=False)

    @property
    def method(self) -> str:
        return self.verdict.method

    def __str__(self) -> str:
        return "\n".join([self.verdict.headline, *(f"{name}: {text}" for name, text in self.verdict.lines)])

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for JSON. `accuracy` is that on the test images, if there were any."""
        findings = self.findings
        return self.verdict.to_dict() | {
            "images": len(findings.before),
            "changed": int((findings.before != findings.after).sum()),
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

        write_report(path, self.verdict, self.findings)
