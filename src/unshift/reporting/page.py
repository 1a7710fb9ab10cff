"""Rendering a page that extends base.html."""

from pathlib import Path
from typing import Any

import jinja2

from unshift.files import OutputKind, PathLike, atomic_output
from unshift.reporting.figures import embed


def write_page(path: PathLike, template: Path, kind: OutputKind, /, **context: Any) -> None:
    """Render `template` with every value escaped, and write it whole or not at all.

    The template extends "base.html", fills its blocks `title` and `content`, and may import "parts.html". Its title
    starts with the word by which `kind` knows its pages.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["embed"] = embed
    page = environment.get_template(template.name).render(context)
    with atomic_output(path, kind) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
