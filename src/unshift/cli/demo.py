"""`unshift demo`"""

from pathlib import Path

from unshift.cli import options
from unshift.cli.console import note, print_json, print_table, say


def demo(
    output: options.Output = Path("unshift-demo.png"), device: options.Device = "auto", as_json: options.Json = False
) -> None:
    """Compare a plain and a corrected ResNet-18 on shifted photos.

    Prints accuracy and time, and saves a picture of the answers. The first run downloads the model (47 MB).

    Example:
      unshift demo
    """
    note("Loading a ResNet-18 and its ready calibration.")

    from unshift.demo.run import MODEL, run_demo

    result = run_demo(output, device=device, progress=True)
    accuracy, milliseconds = result.accuracy, result.ms_per_image
    if as_json:
        print_json({"model": MODEL, "accuracy": accuracy, "ms_per_image": milliseconds, "picture": output})
        return
    say(f"{MODEL} on {result.photos} photos, clean and under ImageNet-C's corruptions at severities 1, 3 and 5:\n")
    rows = [[name, row["images"], *(f"{row[model]:.0%}" for model in milliseconds)] for name, row in accuracy.items()]
    rows.append(["time an image", "", *(f"{time:.1f} ms" for time in milliseconds.values())])
    print_table(["top-1 accuracy", "images", *milliseconds], rows)
    say(f"\nThe photos and the answers are in {output}.")
    if result.tuned_on_these_kinds:
        say("The calibration was tuned on other photos, under shifts that include these kinds.")
    say("So few photos are an illustration, not a benchmark: `unshift evaluate` measures your model on your images.")
