"""Self-contained HTML reports."""

from unshift.reporting.figures import embed, figure_style, new_figure
from unshift.reporting.page import write_page

__all__ = ["embed", "figure_style", "new_figure", "write_page"]
