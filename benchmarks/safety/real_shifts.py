"""NP-C under real shifts, through `predict` and as `NPC` alone.

Each source domain gets two models and two calibrations, all from its train/ alone. Figures are points of balanced
accuracy over the plain model, on each other domain's test/.
"""

from functools import partial
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
import torch

import unshift
from benchmarks.common import as_tensor
from benchmarks.subjects import CNN_INPUT, RESNET, scores, small_cnn
from unshift.adaptation.source import with_new_head
from unshift.data.sources import open_images
from unshift.training import Recipe, fit, seeded
from unshift.training.augmentation import crop_and_flip

GROUPS = {
    "blood": ("bccd", "jiangxi"),
    "office": ("shop", "web"),
    "leaves": ("lab", "field"),
    "pacs": ("photo", "art", "cartoon"),
}
RESNET_STEPS, RESNET_CALIBRATION_IMAGES = 50, 64  # few, as tuning starts from the shipped gate
CNN_RECIPE = Recipe(25, learning_rate=3e-3, batch_size=32, decay_at=(0.8,))
STRENGTHS = ("default", "tuned")


class Source(NamedTuple):
    name: str
    folder: Path
    targets: dict[str, Path]
    resnet_size: int


def sources(data, split):
    for group, names in GROUPS.items():
        for name in names:
            targets = {other: data / "real" / group / other / split for other in names if other != name}
            yield Source(name, data / "real" / group / name / "train", targets, 160)
    if split == "test":  # the webcam photos have no other split
        yield Source("amazon", data / "office-caltech/amazon", {"webcam": data / "office-caltech/webcam"}, 224)


def open_model(kind, source, arguments):
    images, path = open_images(source.folder), arguments.work / f"{kind}-{source.name}.safetensors"
    with seeded(0):
        cnn = partial(unshift.load, small_cnn(len(images.classes)), classes=images.classes, **CNN_INPUT)
    if (kind, source.name) == ("cnn", "bccd"):
        return cnn(weights=arguments.data / "models/cnn-blood.safetensors", device=arguments.device)
    if not path.exists():
        if kind == "cnn":
            model = cnn(device=arguments.device)
            model.module.requires_grad_()
            views = partial(crop_and_flip, flip=True)
            fit(model.module, as_tensor(images, model), torch.from_numpy(images.labels), CNN_RECIPE, transform=views)
        else:
            model = with_new_head(unshift.load(RESNET, size=source.resnet_size, device=arguments.device), images)
        model.save(path)
    return cnn(weights=path, device=arguments.device) if kind == "cnn" else unshift.load(path, device=arguments.device)


def open_calibrations(kind, source, model, work):
    default, tuned = (work / f"{kind}-{source.name}-{strengths}.safetensors" for strengths in STRENGTHS)
    images = open_images(source.folder)
    if not default.exists():
        unshift.calibrate(model, images if kind == "cnn" else images.spread(RESNET_CALIBRATION_IMAGES)).save(default)
    if not tuned.exists():
        short = {} if kind == "cnn" else {"steps": RESNET_STEPS}
        unshift.tune(model, unshift.Calibration.load(default), images, **short).save(tuned)
    return dict(zip(STRENGTHS, map(unshift.Calibration.load, (default, tuned)), strict=True))


def answers(model, images, force=False):
    """The classes that `predict` gives, and the share of the correction that it used."""
    rows = unshift.predict(model, images, force=force)
    return np.array([row["class_index"] for row in rows]), rows.summary.correction.share


def measure(model, calibration, images, plain):
    """The gains of NPC alone, the share that `predict` chose, and its gains."""
    robust = unshift.load(model, calibration=calibration)
    checked, share = answers(robust, images)
    forced = checked if share == 1 else answers(robust, images, force=True)[0]
    return scores(forced, images.labels) - plain, share, scores(checked, images.labels) - plain


def run(arguments):
    print("Balanced accuracy, with top-1 in brackets.")
    print("model | shift | plain", *(f"{each}: NPC | share | predict" for each in STRENGTHS), sep=" | ")
    results = {strengths: [] for strengths in STRENGTHS}
    for kind in arguments.models or ("cnn", "resnet18"):
        for source in sources(arguments.data, arguments.split):
            model = open_model(kind, source, arguments)
            calibrations = open_calibrations(kind, source, model, arguments.work)
            for name, folder in source.targets.items():
                images = open_images(folder)
                assert list(images.classes) == model.classes
                plain, cells = scores(answers(model, images)[0], images.labels), []
                for strengths, calibration in calibrations.items():
                    alone, share, checked = measure(model, calibration, images, plain)
                    results[strengths].append((alone[0], checked[0]))
                    cells.append("{:+.1f} ({:+.1f}) | {:g} | {:+.1f} ({:+.1f})".format(*alone, share, *checked))
                print(kind, f"{source.name} to {name}", "{:.1f} ({:.1f})".format(*plain), *cells, sep=" | ", flush=True)
    for strengths, cases in results.items():
        for name, gains in zip(("NPC alone", "predict"), zip(*cases, strict=True), strict=True):
            print(f"{strengths}, {name}: mean {mean(gains):+.1f}, worst {min(gains):+.1f} of {len(gains)} cases")
