"""A result as the output of a notebook's cell."""

import html
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory


def notebook_html(text: str, save_page: Callable[[Path], None]) -> str:
    """The printed verdict, and under it the report, in a frame that keeps its styles from the notebook."""
    with TemporaryDirectory() as folder:
        save_page(path := Path(folder, "page.html"))
        page = html.escape(path.read_text(encoding="utf-8"))
    return (
        f'<pre style="white-space: pre-wrap">{html.escape(text)}</pre><details><summary>The report</summary>'
        f'<iframe sandbox srcdoc="{page}" style="width: 100%; height: 40rem; border: 0"></iframe></details>'
    )
