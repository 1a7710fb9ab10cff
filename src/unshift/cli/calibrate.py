"""`unshift calibrate`"""

from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

from unshift.cli import inputs, options
from unshift.cli.console import Skipped, note, print_json, say
from unshift.files import check_writable
from unshift.words import counted

_IMAGES = "Clean images, without need of labels: a folder, or mnist, usps, svhn or cifar10, as NAME or NAME:DIR."
_SHIFTS = "What to tune for: all (default), held-out, or corruptions' names with commas between."
_START = "A tuned calibration, or a model with a ready one, to start tuning from; or none. Default: one that fits."
_QUANTILES = "Points kept of each channel's distribution. Fewer make a smaller file."


def calibrate(
    context: Context,
    images: Annotated[str, Argument(metavar="IMAGES", help=_IMAGES)],
    model: options.Model,
    output: options.Output,
    tune: Annotated[bool, Option("--tune", help="Also fit the correction to the model. Slower, and better.")] = False,
    shifts: Annotated[list[str] | None, Option("--shifts", metavar="NAMES", help=_SHIFTS)] = None,
    steps: Annotated[int | None, Option("--steps", metavar="N", min=1, help="The most tuning steps to take.")] = None,
    start: Annotated[str | None, Option("--start", metavar="FILE|MODEL", help=_START)] = None,
    quantiles: Annotated[int | None, Option("--quantiles", metavar="N", min=2, max=4096, help=_QUANTILES)] = None,
    weights: options.Weights = None,
    classes: options.Classes = None,
    task: options.Task = None,
    mean: options.Mean = None,
    std: options.Std = None,
    size: options.Size = None,
    resize: options.Resize = None,
    pixel_max: options.PixelMax = None,
    limit: options.Limit = None,
    download: options.Download = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    batch_size: options.BatchSize = 16,
    workers: options.Workers = None,
    as_json: options.Json = False,
) -> None:
    """Record what a model's activations look like on clean images.

    Writes the calibration file that predict, evaluate and export take. Unreadable files are named, skipped and counted.

    Example:
      unshift calibrate clean/ --model timm/resnet50.a1_in1k --tune -o resnet50.safetensors
    """
    if (shifts or steps or start) and not tune:
        raise BadParameter("they need --tune.", param_hint="--shifts, --steps and --start")

    from unshift import distributed, npc
    from unshift.data.sources import open_images
    from unshift.npc.calibration import FORMAT
    from unshift.npc.observer import IMAGES_KEPT
    from unshift.npc.ready import ready_calibration

    check_writable(output, FORMAT.output)
    clean, wanted = open_images(images, split="train", download=download, limit=limit), _shift_names(shifts)
    if tune:
        from unshift.npc import tuning  # its shifts are slow to import

        tuning.check_tuning(len(clean), wanted)
    earlier: Any = {None: "auto", "auto": "auto", "none": None}.get(start, start)
    if earlier not in ("auto", None):
        earlier = ready_calibration(earlier) or npc.Calibration.load(earlier)
    loaded = inputs.open_model(context, device=device)
    skipped = Skipped()
    reading: dict[str, Any] = {"workers": workers, "on_skip": skipped}
    chosen: dict[str, Any] = {"quantiles": quantiles} if quantiles else {}
    with distributed.job():
        shared, is_main = distributed.active(), distributed.is_main()
        calibration = npc.calibrate(
            loaded, clean, batch_size=batch_size, distributed=shared, progress=is_main, **reading, **chosen
        )
        skipped.merge()
    if not is_main:
        return
    if tune:
        calibration = tuning.tune(
            loaded, calibration, clean, shifts=wanted, seed=seed, steps=steps, start=earlier, progress=True, **reading
        )
    calibration.save(output)

    skipped.report()
    sites, used = counted(len(calibration.sites), "site"), counted(calibration.origin.images, "image")
    note(f"Calibrated {sites} of {loaded.title} on {used} into {output}.")
    if calibration.origin.images < IMAGES_KEPT:
        note(f"Under {IMAGES_KEPT} images are little evidence, so the correction is weak; a few hundred are better.")
    if as_json:
        print_json({"output": output, "skipped": list(skipped.reasons)} | calibration.describe())
    elif calibration.tuning:
        say(calibration.tuning.summary())


def _shift_names(given: list[str] | None) -> str | list[str]:
    names = [name.strip() for text in given or ["all"] for name in text.split(",")]
    return names[0] if names in (["all"], ["held-out"]) else names
