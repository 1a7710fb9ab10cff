"""Accuracy of NP-C and its rivals, one image at a time, on the 15 test corruptions and on clean images.

Everything is calibrated and tuned on calibration images with shifts="held-out"; the test images only report.

    python -m benchmarks.accuracy cifar10 --data $DATA
    python -m benchmarks.accuracy timm/resnet18.a1_in1k --data $DATA --sample 20
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import unshift
from benchmarks.common import as_tensor, describe_machine
from benchmarks.paper.subjects import SMALL
from benchmarks.rivals import tuned_bn_adapt
from unshift.data.datasets import open_corrupted, open_dataset
from unshift.data.folder import open_folder
from unshift.devices import mixed_precision, resolve_device
from unshift.evaluation.methods import PAPER
from unshift.evaluation.selection import labelled_for, select, subsample
from unshift.npc.bands import INPUT

KINDS = ("input", "moments", "distribution")
METHODS = ["default", "fast", "paper", "tuned", "bn-adapt", "bn-tuned", *(f"no-{kind}" for kind in KINDS)]


def open_subject(name, root, device, stored=True):
    """The model, its calibration images, and its test set: the stored corrupted sample, if there is one."""
    if name not in SMALL:
        model = unshift.load(name, device=device).to(memory_format=torch.channels_last)
        return model, open_folder(root / "photos/calibration"), labelled_for(open_folder(root / "photos/val"), model)
    folder, preprocessing = SMALL[name]
    weights = root / f"models/resnet20-{name}.safetensors"
    model = unshift.load("resnet20", weights=weights, device=device, **preprocessing)
    clean = open_dataset(name, root / folder, split="test")
    test = replace(open_corrupted(root / f"corrupted/{name}-c-sample.npz"), clean=clean)
    return model, open_dataset(name, root / folder, split="train"), test if stored else labelled_for(clean, model)


def build_methods(model, images, suite, arguments):
    paper, wanted = PAPER[suite], arguments.methods
    few = images[:: max(len(images) // arguments.calibration_images, 1)]
    calibration = unshift.calibrate(model, few)
    tuned = unshift.Calibration.load(arguments.tuned) if arguments.tuned and arguments.tuned.exists() else None
    start = arguments.start and unshift.Calibration.load(arguments.start)
    if "tuned" in wanted and tuned is None:
        clock, processor = time.perf_counter(), time.process_time()
        tuned = unshift.tune(model, calibration, images, shifts="held-out", steps=arguments.steps, start=start)
        clock, processor = time.perf_counter() - clock, time.process_time() - processor
        print(f"Tuned {tuned.tuning.steps} steps in {clock:.0f} s, {processor:.0f} s of processor time.")
        print(tuned.tuning.summary())
        print(f"It corrects: {', '.join(f'{name} ({tuned.kind(name)})' for name in tuned.mixes)}", flush=True)
        if arguments.tuned:
            tuned.save(arguments.tuned)
    builders = {
        "default": lambda: unshift.NPC(model, calibration),
        "fast": lambda: unshift.NPC(model, calibration, strength=paper.lambda1(model) * 0.2),
        "paper": lambda: unshift.PaperNPC(model, calibration, paper.lambda1(model), 0.8),
        "tuned": lambda: unshift.NPC(model, tuned),
        "bn-adapt": lambda: unshift.BNAdapt(model, paper.prior),
        "bn-tuned": lambda: tuned_bn_adapt(model, calibration, images, arguments.steps, start),
    } | {f"no-{kind}": lambda kind=kind: unshift.NPC(model, without(kind, tuned)) for kind in KINDS}
    return {name: builders[name]() for name in wanted}, tuned or calibration


def without(kind, tuned):
    """What is lost without one kind of site is its share of the gain."""
    kinds = {name: "input" if name == INPUT else tuned.kind(name) for name in tuned.mixes}
    return replace(tuned, mixes={name: mix for name, mix in tuned.mixes.items() if kinds[name] != kind})


def print_auroc(model, calibration, test, device):
    """The shift score's separation of clean images from those at severity 3 and above."""
    robust = unshift.NPC(model, calibration, strength=0)
    clean = robust.shift_score(as_tensor(test.clean.spread(1000), model).to(device)).cpu().numpy()
    severe, shifted = subsample(select(test, "test", [3, 4, 5]), limit=None, sample=30, seed=0), {}
    for (name, _), images in severe.parts.items():
        shifted.setdefault(name, []).extend(robust.shift_score(as_tensor(images, model).to(device)).tolist())
    each = {name: roc_auc_score([0] * len(clean) + [1] * len(got), [*clean, *got]) for name, got in shifted.items()}
    print(f"Shift score: AUROC {np.mean(list(each.values())):.3f}; {np.mean(clean > 1):.1%} of clean images above 1")
    print(", ".join(f"{name} {area:.2f}" for name, area in each.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("subject", help="mnist, cifar10, or an ImageNet model's name")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--images", type=int, default=5000, help="to tune on")
    parser.add_argument("--calibration-images", type=int, default=500)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--tuned", type=Path, help="keep the tuned calibration here, or use the one that is here")
    parser.add_argument("--start", type=Path, help="another model's --tuned file, to start tuning from")
    parser.add_argument("--sample", type=int, help="test images for each corruption and severity")
    parser.add_argument("--clean", type=int, help="clean test images")
    parser.add_argument("--auroc", action="store_true")
    parser.add_argument("--bfloat16", action="store_true", help="test in mixed precision, to save time")
    parser.add_argument("--device", type=resolve_device, default="auto")
    arguments = parser.parse_args()

    print(describe_machine(arguments.device))
    model, clean, test = open_subject(arguments.subject, arguments.data, arguments.device)
    images = as_tensor(clean.spread(arguments.images), model)
    methods, calibration = build_methods(model, images, test.suite, arguments)
    if arguments.auroc:
        print_auroc(model, calibration, test, arguments.device)
    if methods:
        test = replace(test, clean=test.clean.spread(arguments.clean))
        batch_size = 16 if test.suite == "imagenet" else 64
        with mixed_precision(arguments.device, arguments.bfloat16):
            result = unshift.evaluate(
                model, test, methods=methods, order="mixed", sample=arguments.sample, batch_size=batch_size
            )
        print(result)
        for name, row in result.by_corruption.items():
            print(name, *(f"{method} {score.top1:.1f}" for method, score in row.scores.items()), sep=" | ")


if __name__ == "__main__":
    main()
