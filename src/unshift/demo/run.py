"""The demo, step by step. But for the answers on the page, it uses the public functions, as a user would."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent
from typing import Any

import numpy as np

from unshift.adaptation import adapt
from unshift.data.imageset import ImageSet
from unshift.data.sources import open_images
from unshift.demo.answers import answer_rounds
from unshift.demo.digits import write_folders
from unshift.demo.picture import PICTURE, Card, Site, save_picture
from unshift.drift import check
from unshift.files import PathLike, check_writable
from unshift.loading import load
from unshift.models.model import Model
from unshift.npc import calibrate
from unshift.prediction import predict
from unshift.training import train

_EPOCHS, _TARGET_EPOCHS = 5, 8
_TESTED = {"printed": "printed", "scanned": "scanned", "handwritten": "handwritten-test"}


@dataclass(frozen=True)
class Demo:
    accuracy: dict[str, dict[str, float]]  # by kind of image, then by model
    verdicts: dict[str, str]  # of `check`, by kind of image
    labels: int
    adapt: dict[str, Any]  # its verdict


def run_demo(
    folder: Path,
    picture: PathLike,
    *,
    device: str = "auto",
    tell: Callable[[str], None] = print,
    progress: bool = False,
) -> Demo:
    """Leave the images, models, labels and reports in `folder`. `tell` gets the story as it goes."""
    check_writable(picture, PICTURE)
    write_folders(folder)
    training, new_site, table = folder / "train", folder / "handwritten", folder / "labels.csv"
    sets = {kind: open_images(folder / name) for kind, name in _TESTED.items()}

    def step(*lines: str) -> None:
        tell(indent("\n".join(lines), "   ") + "\n")

    def score(name: str, model: Model) -> list[float]:
        for kind, images in sets.items():
            accuracy[kind][name] = _accuracy(model, images)
        return [row[name] for row in accuracy.values()]

    tell("1. train: a small model learns printed digits, the old site.")
    model = train(training, "lenet", epochs=_EPOCHS, device=device, progress=progress).model
    model.save(folder / "model.safetensors")
    accuracy: dict[str, dict[str, float]] = {kind: {} for kind in sets}
    old_before, scans_before, new_before = score("plain", model)
    step(f"It gets {old_before:.0%} right there, and {new_before:.0%} at a new site, where they are handwritten.")

    tell("2. check: has the input changed? It uses no labels.")
    verdicts = {}
    for kind in sets:
        checked = check(model, folder / kind, reference=training, teacher=None)
        checked.save(folder / f"check-{kind}.html")
        verdicts[kind] = checked.to_dict()["verdict"]
    old_verdict, new_verdict = (_first_sentence(verdicts[kind]) for kind in ("printed", "handwritten"))
    no_estimate = "With no labels and no teacher, it gives no estimate of accuracy."
    step(f"Old site: {old_verdict}", f"New site: {new_verdict}", no_estimate)

    tell("3. label: the page picks the images. The demo answers in your place, from the data set's true labels.")
    handwriting = open_images(new_site)
    answers = answer_rounds(model, handwriting, open_images(training), table)
    labelled = f"{answers.labels} of {len(handwriting):,} images are labelled"
    estimate = f"The model's accuracy is {answers.accuracy}."
    step(f"{labelled}, in {table}.", estimate)

    tell("4. adapt: train one model for both sites.")
    adapted = adapt(
        model,
        new_site,
        source=training,
        target_labels=table,
        add_classes=True,  # any that a user has added on the page since an earlier run
        teacher=None,
        epochs=_TARGET_EPOCHS,
        device=device,
        progress=progress,
    )
    adapted.save(folder / "adapted.safetensors")
    adapted.save_report(folder / "adapted.html")
    headline, lines = adapted.verdict.headline, dict(adapted.lines)
    step(headline, *(f"{name}: {lines[name]}" for name in ("New site", "Old site") if name in lines))

    tell("5. Measure it, on images that no step has seen.")
    old_after, _, new_after = score("adapted", adapted.model)
    sites = [
        Site("Old site: printed digits", sets["printed"], old_before, old_after),
        Site("New site: handwriting", sets["handwritten"], new_before, new_after),
    ]
    step(*(f"{site.title:<24} {site.before:>5.0%} before {site.after:>5.0%} after" for site in sites))

    tell("6. calibrate: for faults that you can't collect in advance, NP-C corrects each image alone.")
    calibration = calibrate(model, training)
    calibration.save(folder / "calibration.safetensors")
    _, scans_after, _ = score("NP-C", load(model, calibration=calibration))
    step(f"On bad scans of printed digits, the first model goes from {scans_before:.0%} to {scans_after:.0%}.")

    cards = [
        Card("1 unshift check", new_verdict, no_estimate),
        Card("2 unshift label", f"{labelled}.", f"The demo answered in your place. {estimate}"),
        Card("3 unshift adapt", headline, lines["New site"]),
    ]
    save_picture(sites, cards, picture)
    return Demo(accuracy, verdicts, answers.labels, adapted.verdict.to_dict())


def _accuracy(model: Model, images: ImageSet) -> float:
    return float(np.mean(np.array([row["class_index"] for row in predict(model, images)]) == images.labels))


def _first_sentence(text: str) -> str:
    return text.partition(". ")[0].removesuffix(".") + "."
