"""`unshift inspect`"""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from typer import Argument

from unshift.cli import options
from unshift.cli.console import print_json, print_table, say

_MOST_ITEMS_SHOWN = 8


def inspect(
    file: Annotated[
        str,
        Argument(metavar="FILE", help="A calibration, weights or a checkpoint, or a model with a ready calibration."),
    ],
    as_json: options.Json = False,
) -> None:
    """Show what a calibration or weights file holds.

    Long lists, such as class names, are cut short; --json gives them whole.

    Example:
      unshift inspect resnet50.safetensors
    """
    from unshift.inspection import describe

    description = describe(file)
    if as_json:
        print_json(description)
        return
    sites = description.pop("sites", None)
    say("\n".join(_lines(description)))
    if sites:
        say(f"sites: {len(sites)}\n")
        print_table(list(sites[0]), (list(map(_shown, site.values())) for site in sites))


def _lines(description: Mapping[str, Any]) -> Iterator[str]:
    for key, value in description.items():
        name = str(key).replace("_", " ")
        if isinstance(value, Mapping):
            yield f"{name}:"
            yield textwrap.indent("\n".join(_lines(value)), "  ")
        else:
            yield f"{name}: {_shown(value)}"


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        more = f"; ... ({len(value):,} in all)" if len(value) > _MOST_ITEMS_SHOWN else ""
        return ("; " if more else ", ").join(map(_shown, value[:_MOST_ITEMS_SHOWN])) + more
    return "none" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
