"""An evaluation as one HTML page."""

from pathlib import Path
from typing import TYPE_CHECKING

from unshift.evaluation import plots
from unshift.files import PathLike
from unshift.reporting import write_page

if TYPE_CHECKING:
    from unshift.evaluation.result import Evaluation


def write_report(result: "Evaluation", path: PathLike) -> None:
    write_page(path, Path(__file__).with_suffix(".html"), result=result, plots=plots)
