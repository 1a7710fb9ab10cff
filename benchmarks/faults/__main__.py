"""Points of top-1 that calibrations gain under faults that tuning has never seen. Each image has one fault.

"report" has the labelled test photos. "develop" has other faults, on the calibration photos that tuning holds out,
and takes the plain model's answer on the clean photo for the truth.

    python -m benchmarks.faults report timm/resnet18.a1_in1k --data $DATA --others earlier.safetensors
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import unshift
from benchmarks.common import as_tensor, describe_machine
from benchmarks.faults.generators import HALVES, with_fault
from unshift.data.folder import open_folder
from unshift.devices import mixed_precision, resolve_device
from unshift.evaluation.selection import fitted_bytes, labelled_for
from unshift.npc.ready import ready_path
from unshift.npc.record import Restraint
from unshift.npc.tuning.preparation import split_examples

BATCH_SIZE = 8


@torch.no_grad()
def answers(model, module, pixels, device):
    starts = range(0, len(pixels), BATCH_SIZE)
    batches = (model.preprocessing.normalise(pixels[at : at + BATCH_SIZE], device) for at in starts)
    logits = [model.task.logits(module(batch.contiguous(memory_format=torch.channels_last))) for batch in batches]
    return torch.cat(logits).argmax(1).cpu().numpy()


def open_photos(model, arguments):
    """Clean pixels in a fixed random order, and their true classes."""
    if arguments.half == "develop":
        batches = as_tensor(open_folder(arguments.data / "photos/calibration"), model).split(64)
        pixels = split_examples(model, unshift.Calibration.load(ready_path(model.name)), batches, "all", 0)[1].pixels
        return pixels, answers(model, model.module, pixels, arguments.device)
    images = labelled_for(open_folder(arguments.data / "photos/val"), model).clean
    order = np.random.default_rng(0).permutation(len(images))
    return np.stack([fitted_bytes(images, at, model.preprocessing) for at in order]), images.labels[order]


def contenders(model, arguments):
    for path in [ready_path(model.name), *arguments.others]:
        calibration = unshift.Calibration.load(path)
        yield str(path), unshift.NPC(model, calibration)
        if arguments.unrestrained and calibration.gate.restraint.kept < 1:
            free = replace(calibration, gate=replace(calibration.gate, restraint=Restraint()))
            yield f"{path}, without its restraint", unshift.NPC(model, free)


def gain(changes):
    return f"{changes.mean():+.1f} ±{1.96 * changes.std() / len(changes) ** 0.5:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("half", choices=HALVES)
    parser.add_argument("model", help="one that has a ready calibration")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--others", nargs="+", type=Path, default=[], help="calibrations to set beside the ready one")
    parser.add_argument("--unrestrained", action="store_true", help="also each without its budget for harm")
    parser.add_argument("--images", type=int, help="with a fault; default: all")
    parser.add_argument("--clean", type=int, default=0, help="clean images, for the ready calibration")
    parser.add_argument("--bfloat16", action="store_true", help="test in mixed precision, to save time")
    parser.add_argument("--device", type=resolve_device, default="auto")
    arguments = parser.parse_args()
    print(describe_machine(arguments.device))
    model = unshift.load(arguments.model, calibration=None, device=arguments.device)
    model.to(memory_format=torch.channels_last)
    (clean, truth), faults = open_photos(model, arguments), HALVES[arguments.half]
    faulty = [with_fault(photo, faults[at % len(faults)], at) for at, photo in enumerate(clean[: arguments.images])]

    def right(module, pixels):
        with mixed_precision(arguments.device, arguments.bfloat16):
            return 100.0 * (answers(model, module, np.stack(pixels), arguments.device) == truth[: len(pixels)])

    def by_fault(values):
        return ", ".join(f"{fault.__name__} {values[at :: len(faults)].mean():.1f}" for at, fault in enumerate(faults))

    plain = right(model.module, faulty)
    print(f"Plain, on {len(faulty)} images: {plain.mean():.1f} | {by_fault(plain)}", flush=True)
    for name, robust in contenders(model, arguments):
        changes = right(robust, faulty) - plain
        print(f"{name}: {gain(changes)} | {by_fault(changes)}", flush=True)
    if arguments.clean:
        few, (_, ready) = clean[: arguments.clean], next(contenders(model, arguments))
        plain = right(model.module, few)
        print(f"Clean, on {len(few)} images: plain {plain.mean():.1f}, ready {gain(right(ready, few) - plain)}")


if __name__ == "__main__":
    main()
