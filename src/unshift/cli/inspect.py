"""`unshift inspect`"""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from unshift.cli import inputs, options
from unshift.cli.console import print_json, print_table, say

_MOST_ITEMS_SHOWN = 8


def inspect(
    file: Annotated[
        str, Argument(metavar="FILE", help="A calibration or weights file, or a model that has a ready calibration.")
    ],
    as_json: options.Json = False,
) -> None:
    """Show what a calibration or weights file holds.

    Long lists, such as class names, are cut short; --json gives them whole.

    Example:
      unshift inspect resnet50.safetensors
    """
    description = _describe(file)
    if as_json:
        print_json(description)
        return
    sites = description.pop("sites", None)
    say("\n".join(_lines(description)))
    if sites:
        say(f"sites: {len(sites)}\n")
        print_table(list(sites[0]), (list(map(_shown, site.values())) for site in sites))


def _describe(file: str) -> dict[str, Any]:
    from unshift.models.weights import WEIGHTS, read_weights, refuse_pickle
    from unshift.npc.calibration import FORMAT, Calibration
    from unshift.tensorfile import read_tensors

    if not Path(file).exists() and (ready := inputs.find_calibration(None, file)):
        return {"kind": "calibration"} | ready.describe()
    refuse_pickle(Path(file))
    metadata = read_tensors(file, kind="calibration or weights", max_bytes=WEIGHTS.max_bytes)[1]
    if metadata.get("format") == FORMAT.name:
        return {"kind": "calibration"} | Calibration.load(file).describe()
    return {"kind": "weights"} | read_weights(file).describe()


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
