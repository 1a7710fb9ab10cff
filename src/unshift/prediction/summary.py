"""What a run of predictions came to."""

from dataclasses import asdict, dataclass, field
from typing import Any

from unshift.npc.safeguard import Choice
from unshift.prediction.rows import Row
from unshift.words import counted


@dataclass(repr=False)
class Summary:
    """It prints as the closing line of `unshift predict`."""

    correction: Choice
    shift_threshold: float | None
    size_mismatch: str | None = None  # why there are no shift scores, though there is a calibration
    output: str | None = None
    images: int = 0  # predicted by this run, with those that it took over from a killed one
    resumed: int = 0
    kept: int = 0  # rows of an earlier output that this run added to
    reused_names: int = 0  # new rows whose file has the name of an earlier row's, and other content
    shifted: int | None = None
    unsure: int | None = None
    skipped: list[str] = field(default_factory=list)  # the reason for each unreadable file

    def count(self, row: Row) -> Row:
        self.images += 1
        if self.shift_threshold is not None:
            self.shifted = (self.shifted or 0) + (row["shift_score"] > self.shift_threshold)
        if "unsure" in row:
            self.unsure = (self.unsure or 0) + row["unsure"]
        return row

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"correction": self.correction._asdict()}

    def __repr__(self) -> str:
        parts = [f"Predicted {counted(self.images, 'image')}"]
        parts[0] += f" into {self.output}" if self.output else ""
        parts[0] += f", after its {self.kept:,} earlier rows" if self.kept else ""
        if self.reused_names:
            parts.append(f"{self.reused_names:,} reuse an earlier row's file name, so the last row of a name is newest")
        if self.resumed:
            parts.append(f"{self.resumed:,} came from the run that was stopped")
        if self.unsure is not None:
            parts.append(f"{self.unsure:,} are marked unsure")
        if self.shifted is not None:
            parts.append(
                f"{self.shifted:,} ({self.shifted / self.images:.0%}) look unlike the calibration images in their "
                "pixel statistics, which do not show every shift: `unshift check` tests the folder"
            )
        return " ".join(filter(None, ["; ".join(parts) + ".", self.correction.describe(), self.size_mismatch]))


class Predictions(list[Row]):
    """One dict an image, and the run's `.summary`."""

    summary: Summary
