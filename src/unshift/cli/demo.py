"""`unshift demo`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from unshift.cli import options
from unshift.cli.console import note, print_json, say

_FOLDER = "Where to leave the images, models, labels and reports."


def demo(
    output: options.Output = Path("unshift-demo.png"),
    folder: Annotated[Path, Option("--folder", metavar="DIR", help=_FOLDER)] = Path("unshift-demo"),
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Break a model at a new site, and mend it for both sites.

    Trains a model of digits, and runs check, label, adapt and calibrate. It answers the labelling page in your place,
    downloads nothing, saves a picture of the result, and leaves its files to try the commands on.

    Example:
      unshift demo
    """
    from unshift.demo.run import run_demo

    result = run_demo(folder, output, device=device, tell=note if as_json else say, progress=True)
    if as_json:
        print_json(vars(result) | {"folder": folder, "picture": output})
        return
    say(f"The picture is {output}. The images, models, labels and HTML reports are in {folder}.")
    say("To label some more yourself, go into that folder and open the page:")
    say("  unshift label handwritten --model model.safetensors --reference train --teacher none -o labels.csv")
