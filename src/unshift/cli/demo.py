"""`unshift demo`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from unshift.cli import options
from unshift.cli.console import note, print_json, print_table, say

_FOLDER = "Where to leave the images, models and reports."


def demo(
    output: options.Output = Path("unshift-demo.png"),
    folder: Annotated[Path, Option("--folder", metavar="DIR", help=_FOLDER)] = Path("unshift-demo"),
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Break a model of digits with two shifts, and mend it.

    Trains a small model, and runs check, calibrate, adapt and predict. It downloads nothing, saves a picture of the
    result, and leaves its files to try the commands on.

    Example:
      unshift demo
    """
    from unshift.demo.run import run_demo

    result = run_demo(folder, output, device=device, tell=note if as_json else say, progress=True)
    if as_json:
        print_json(vars(result) | {"folder": folder, "picture": output})
        return
    say("5. predict: accuracy on images that no step has learnt from.\n")
    rows = [[kind, *(f"{share:.0%}" for share in row.values())] for kind, row in result.accuracy.items()]
    print_table(["images", *result.accuracy["printed"]], rows)
    say(f"\nThe picture is {output}. The images, models and HTML reports are in {folder}, for you to try:")
    say(f"  unshift predict {folder / 'handwritten-test'} --model {folder / 'adapted.safetensors'}")
