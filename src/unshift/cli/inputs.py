"""Opening the model and the label table that a command line names."""

import os
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import BadParameter, Context
from typer.core import TyperCommand

from unshift.errors import UnshiftError

if TYPE_CHECKING:
    from unshift.data.sources import LabelTable
    from unshift.models.model import Model

_MODEL_FLAGS = ("model", "weights", "classes", "task", "size", "resize", "mean", "std", "pixel_max")
_GIVEN = "unshift.given"


class Command(TyperCommand):
    """Notes the order of its options, and refuses a second model where the parser would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        ctx.meta[_GIVEN] = [option.name for option in given]
        for option in given:
            if option.name in ("model", "weights", "calibration") and not option.multiple and given.count(option) > 1:
                advice = "; `unshift evaluate` compares several models" * (option.name != "calibration")
                raise BadParameter(f"{self.name} takes only one{advice}.", ctx, param_hint=option.opts[0])
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Under the headings of the command's `GROUPS`, if its module has any."""
        groups = getattr(sys.modules[f"unshift.cli.{self.name}"], "GROUPS", {})
        homes = {name: heading for heading, names in groups.items() for name in names.split()}
        sections: dict[str, list[Any]] = {heading: [] for heading in ("Arguments", "Options", *groups)}
        for each in self.get_params(ctx):
            if record := each.get_help_record(ctx):
                usual = "Arguments" if each.param_type_name == "argument" else "Options"
                sections[homes.get(each.name, usual)].append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def protect_inputs(output: Path, *inputs: Path | str | None) -> None:
    """Refuse an output that would replace a file that the command reads and that is of the output's own kind."""
    if output.exists() and any(given and os.path.isfile(given) and output.samefile(given) for given in inputs):
        raise UnshiftError(f"The output {output} would replace a file that this command reads; choose another name.")


def model_flags(context: Context) -> dict[str, Any]:
    """The values of the flags that describe the model, which every command that takes one declares."""
    return {name: context.params[name] for name in _MODEL_FLAGS}


def as_flags(**values: Any) -> list[str]:
    """The words that would give these options again."""
    listed = {
        name: value if isinstance(value, list) else [value] for name, value in values.items() if value is not None
    }
    return [
        word for name, each in listed.items() for value in each for word in (f"--{name.replace('_', '-')}", str(value))
    ]


def open_model(context: Context, *, calibration: Path | str | None = None, device: str = "cpu") -> "Model":
    """`load`, from the text of those flags."""
    return _load(model_flags(context), calibration, device)


def open_any_model(context: Context, device: str) -> "Model":
    """For a verb that needs no classifier. A model that turns out to be none is opened as with --task none."""
    from unshift.models.task import NotAClassifierError

    try:
        return open_model(context, device=device)
    except NotAClassifierError:
        if context.params["task"] or context.params["classes"]:
            raise
        return _load(model_flags(context) | {"task": "none"}, None, device)


def open_models(context: Context, *, calibration: Path | str | None, device: str) -> list["Model"]:
    """Each of several --model, with the --weights that follows it. The calibration is the first one's."""
    flags, given = model_flags(context), context.meta[_GIVEN]
    owners = [max(0, given[:place].count("model") - 1) for place, name in enumerate(given) if name == "weights"]
    if len(set(owners)) < len(owners):
        raise BadParameter("each goes after a --model of its own.", param_hint="--weights")
    weights = dict(zip(owners, flags["weights"] or (), strict=True))
    return [
        _load(flags | {"model": model, "weights": weights.get(place)}, None if place else calibration, device)
        for place, model in enumerate(flags["model"])
    ]


def _load(flags: dict[str, Any], calibration: Path | str | None, device: str) -> "Model":
    flags |= {name: _numbers(f"--{name}", flags[name]) for name in ("mean", "std")}
    flags |= {name: _sides(flags[name], f"--{name}") for name in ("size", "resize")}

    from unshift.loading import load

    with redirect_stdout(sys.stderr):  # torchvision's downloads and users' factories print
        calibration = None if calibration is None or str(calibration) == "none" else str(calibration)
        return load(flags.pop("model"), **flags, calibration=calibration, device=device)


def label_table(path: Path | None, file_column: str | None, label_column: str | None) -> "LabelTable | None":
    """The `labels` of a verb, from --labels, --file-column and --label-column."""
    if path is None:
        if file_column or label_column:
            raise UnshiftError("--file-column and --label-column name columns of a label table, and none was given.")
        return None

    from unshift.data.sources import LabelTable

    return LabelTable(path, file_column, label_column)


def teachers(names: list[str] | None) -> list[str] | str | None:
    """The `teacher` of a verb, from each --teacher."""
    return None if names == ["none"] else "auto" if names in (None, [], ["auto"]) else names


def descriptions(describe: list[str] | None) -> dict[str, str]:
    """The `descriptions` of a verb, from each --describe."""
    if not all("=" in each for each in describe or ()):
        raise BadParameter("write it as CLASS=TEXT.", param_hint="--describe")
    return dict(each.split("=", 1) for each in describe or ())


def _numbers(flag: str, text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        return [float(number) for number in re.split(r"[,\s]+", text.strip("[]() "))]
    except ValueError:
        raise BadParameter(f"{text!r} is not a number, or three with commas between.", param_hint=flag) from None


def _sides(text: str | None, flag: str) -> int | tuple[int, int] | None:
    if text is None:
        return None
    if not (sides := re.fullmatch(r"(\d{1,9})(?:[x,](\d{1,9}))?", text.lower())):
        raise BadParameter(f"{text!r} is not a size such as 224 or 160x256.", param_hint=flag)
    return (int(sides[1]), int(sides[2])) if sides[2] else int(sides[1])
