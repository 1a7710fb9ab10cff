"""A detector with `tune(features=...)`: mAP on clean and corrupted COCO images, and in real fog. Needs pycocotools.

It is tuned on the calibration photos with shifts="held-out". Each COCO image gets one test corruption and severity.

    python -m benchmarks.detection --data $DATA --start resnet18-held-out.safetensors
"""

import argparse
import contextlib
import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import DetrForObjectDetection

import unshift
from benchmarks.common import describe_machine
from unshift.corruptions import SUITES
from unshift.data.folder import open_folder
from unshift.data.loading import load_batches
from unshift.data.preprocessing import Preprocessing

DETR, FEATURES = "facebook/detr-resnet-50", "model.input_projection"
SIZE = (512, 384)  # width and height of the test images
PHOTOS = Preprocessing(size=(224, 224), mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def tuned_for(model, arguments):
    if arguments.tuned and arguments.tuned.exists():
        return unshift.Calibration.load(arguments.tuned)
    photos = open_folder(arguments.data / "photos/calibration")
    images = torch.cat([batch.inputs for batch in load_batches(photos, PHOTOS, 64)])
    calibration = unshift.calibrate(model, images[::32], preprocessing=PHOTOS)
    start = arguments.start and unshift.Calibration.load(arguments.start)
    tuned = unshift.tune(
        model, calibration, images, shifts="held-out", steps=arguments.steps, start=start, features=FEATURES
    )
    print(tuned.tuning.summary(), flush=True)
    if arguments.tuned:
        tuned.save(arguments.tuned)
    return tuned


def corrupted(pixels, turn):
    names = SUITES["imagenet"].test
    name, severity = names[turn % len(names)], 1 + turn // len(names) % 5
    return unshift.corrupt(pixels, name, severity, suite="imagenet", rng=np.random.default_rng(turn))


@torch.no_grad()
def detections(model, pixels, image):
    output = model(PHOTOS.normalise(pixels[None]))
    scores, classes = output.logits[0].softmax(1)[:, :-1].max(1)
    centres, sizes = (output.pred_boxes[0] * torch.tensor([image["width"], image["height"]] * 2)).split(2, dim=1)
    boxes = torch.cat([centres - sizes / 2, sizes], dim=1)
    return [
        {"image_id": image["id"], "category_id": category, "bbox": box, "score": score}
        for category, box, score in zip(classes.tolist(), boxes.tolist(), scores.tolist(), strict=True)
    ]


def mean_average_precisions(models, folder, limit, shift=lambda pixels, turn: pixels):
    """Over the categories that the folder labels."""
    found, results = {name: [] for name in models}, {}
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(folder / "annotations.json")
        images = truth.dataset["images"][:: max(len(truth.imgs) // limit, 1)]
        for turn, image in enumerate(images):
            pixels = shift(
                np.array(Image.open(folder / "images" / image["file_name"]).convert("RGB").resize(SIZE)), turn
            )
            for name, model in models.items():
                found[name] += detections(model, pixels, image)
        for name, boxes in found.items():
            evaluation = COCOeval(truth, truth.loadRes(boxes), "bbox")
            evaluation.params.imgIds = [image["id"] for image in images]
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
            results[name] = 100 * evaluation.stats[0]
    return f"{len(images)} images | " + " | ".join(f"{name} {value:.1f}" for name, value in results.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--start", type=Path, help="a --tuned file of benchmarks.accuracy, to start tuning from")
    parser.add_argument("--tuned", type=Path, help="keep the tuned calibration here, or use the one that is here")
    parser.add_argument("--limit", type=int, default=1000, help="take about so many images of each set, evenly")
    arguments = parser.parse_args()

    print(describe_machine(torch.device("cpu")))
    model = DetrForObjectDetection.from_pretrained(DETR).eval()
    models = {"plain": model, "tuned": unshift.NPC(model, tuned_for(model, arguments))}
    coco, fog = (arguments.data / "detection" / name for name in ("coco", "fog"))
    print("corrupted", mean_average_precisions(models, coco, arguments.limit, corrupted), sep=" | ", flush=True)
    print("clean", mean_average_precisions(models, coco, arguments.limit), sep=" | ", flush=True)
    print("fog", mean_average_precisions(models, fog, arguments.limit), sep=" | ")


if __name__ == "__main__":
    main()
