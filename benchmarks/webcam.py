"""NP-C under a real shift: a ResNet-18 with a head for shop photos, calibrated on them, and tested on webcam photos.

python -m benchmarks.webcam --data $DATA
"""

import argparse
from pathlib import Path

import unshift
from benchmarks.accuracy import as_tensor
from benchmarks.common import describe_machine
from unshift.adaptation.source import with_new_head
from unshift.data.folder import open_folder
from unshift.devices import resolve_device
from unshift.evaluation.comparison import Protocol, compare
from unshift.evaluation.runner import Execution
from unshift.evaluation.selection import for_classifier
from unshift.models.loading import load_classifier
from unshift.npc.ready import ready_calibration

MODEL = "timm/resnet18.a1_in1k"
STEPS = 80


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--device", type=resolve_device, default="auto")
    arguments = parser.parse_args()
    print(describe_machine(arguments.device))

    shop, webcam = (open_folder(arguments.data / "office-caltech" / name) for name in ("amazon", "webcam"))
    pretrained = load_classifier(MODEL)
    pretrained.module.to(arguments.device)
    classifier = with_new_head(pretrained, shop)
    model, images = classifier.module, as_tensor(shop, classifier)
    calibration = unshift.calibrate(model, images[::2], preprocessing=classifier.preprocessing)
    tuned = unshift.tune(model, calibration, images, steps=STEPS, start=ready_calibration(MODEL))
    print(tuned.tuning.summary())

    methods = {
        "default": unshift.NPC(model, calibration),
        "tuned": unshift.NPC(model, tuned),
        "bn-adapt": unshift.BNAdapt(model),
    }
    protocol = Protocol(methods, corruptions="none", batch_size=16)
    print(compare(classifier, for_classifier(webcam, classifier), None, protocol, Execution()))
    scores = methods["tuned"].shift_score(as_tensor(webcam, classifier).to(arguments.device))
    print(f"{(scores > 1).float().mean():.0%} of the webcam photos have a shift score above 1.")


if __name__ == "__main__":
    main()
