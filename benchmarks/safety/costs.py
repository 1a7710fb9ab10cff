"""What the check costs: gain that it gives up under corruption, and time."""

import time
from collections import Counter

import numpy as np

import unshift
from benchmarks.accuracy import open_subject
from benchmarks.common import as_tensor
from benchmarks.safety.real_shifts import RESNET, answers
from unshift.data.sources import open_images
from unshift.evaluation.selection import select, subsample
from unshift.npc.safeguard import SAMPLE_SIZE


def calibrated(name, arguments):
    """The plain model, its calibrations by name, and the corrupted folders."""
    model, clean, test = open_subject(RESNET if name == "photos" else name, arguments.data, arguments.device)
    if name == "photos":
        folders = subsample(select(test, "test", [3]), limit=None, sample=SAMPLE_SIZE, seed=0).parts
        return model, {"ready": "ready"}, folders
    images, path = as_tensor(clean.spread(5000), model), arguments.work / f"{name}.safetensors"
    calibration = unshift.calibrate(model, images[::10])
    if not path.exists():
        unshift.tune(model, calibration, images, shifts="held-out").save(path)
    return model, {"default": calibration, "tuned": path}, select(test, "test", None).parts


def of_one_class(folders):
    """For each corruption, the images of one class, a different one each time."""
    for turn, images in enumerate(folders):
        yield images.subset(np.flatnonzero(images.labels == turn % 10))


def gain_kept(arguments):
    print("model | strengths | folders | images in each | gain of NPC | through predict | kept | shares chosen")
    for name in arguments.models or ("mnist", "cifar10", "photos"):
        model, calibrations, parts = calibrated(name, arguments)
        kinds = {"every class": list(parts.values())}
        if name == "mnist":
            kinds["one class"] = list(of_one_class(parts.values()))
        elif name == "cifar10":  # the sample has too few of a class, so these are corrupted here
            _, _, generated = open_subject(name, arguments.data, arguments.device, stored=False)
            severe = select(generated, "test", [3]).parts.values()
            kinds["one class"] = [images.spread(SAMPLE_SIZE) for images in of_one_class(severe)]
        for kind, folders in kinds.items():
            labels = np.concatenate([images.labels for images in folders])
            plain = np.concatenate([answers(model, images)[0] for images in folders])
            for strengths, calibration in calibrations.items():
                robust = unshift.load(model, calibration=calibration)
                checked, shares = zip(*(answers(robust, images) for images in folders), strict=True)
                forced = [
                    own if share == 1 else answers(robust, images, force=True)[0]
                    for images, own, share in zip(folders, checked, shares, strict=True)
                ]
                whole, kept = (
                    100 * ((np.concatenate(each) == labels).mean() - (plain == labels).mean())
                    for each in (forced, checked)
                )
                figures = f"{len(labels) // len(folders)} | {whole:+.1f} | {kept:+.1f} | {kept / whole:.0%}"
                print(name, strengths, f"{len(folders)}, {kind}", figures, dict(Counter(shares)), sep=" | ", flush=True)


def added_time(arguments):
    """`predict` on 2,000 photos, without the check and with it."""
    robust = unshift.load(RESNET, calibration="ready", device=arguments.device)
    images = open_images(arguments.data / "photos/calibration")
    unshift.predict(robust, images.spread(16))
    seconds = {}
    for force in (True, False):
        start = time.perf_counter()
        summary = unshift.predict(robust, images, force=force).summary
        seconds[force] = time.perf_counter() - start
        print(f"{seconds[force]:.1f} s. {summary}", flush=True)
    print(f"The check adds {seconds[False] / seconds[True] - 1:.1%}.")
