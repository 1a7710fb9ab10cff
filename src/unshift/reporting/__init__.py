"""Self-contained HTML reports."""

from unshift.reporting.confusion import confusion_table
from unshift.reporting.figures import embed, figure_style, new_figure
from unshift.reporting.kinds import ADAPTATION_REPORT, CHECK_REPORT, EVALUATION_REPORT
from unshift.reporting.page import write_page
from unshift.reporting.thumbnails import Thumbnail, thumbnail

__all__ = [
    "ADAPTATION_REPORT",
    "CHECK_REPORT",
    "EVALUATION_REPORT",
    "Thumbnail",
    "confusion_table",
    "embed",
    "figure_style",
    "new_figure",
    "thumbnail",
    "write_page",
]
