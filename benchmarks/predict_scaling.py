"""How `unshift predict` scales with the number of files, and what decoding them costs.

python benchmarks/predict_scaling.py --data $DATA
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
from PIL import Image

import unshift
from unshift.data.folder import open_folder
from unshift.data.loading import load_batches

BATCH_SIZE = 16  # the command's default
PHOTO_SIZE = (500, 375)  # ImageNet's commonest, so that every file is resized as well as decoded


def run_command(*arguments):
    """Processor seconds and peak MiB of one `unshift` process."""
    command = [sys.executable, "-m", "unshift", *map(str, arguments), "--device", "cpu"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def scaling(data, scratch):
    photos = sorted(path.resolve() for path in (data / "photos/calibration").rglob("*") if path.is_file())
    for count in (BATCH_SIZE, 2_000, 20_000):
        (scratch / str(count)).mkdir()
        for place in range(count):
            (scratch / f"{count}/{place:05}.jpg").symlink_to(photos[place % len(photos)])

    model = ("--model", "resnet20", "--weights", data / "models/resnet20-cifar10.safetensors")
    preprocessing = ("--size", 32, "--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225")
    calibration = scratch / "calibration.safetensors"
    run_command("calibrate", scratch / "2000", "--limit", 128, *model, *preprocessing, "-o", calibration)

    def predict(count):
        return run_command("predict", scratch / str(count), *model, "--calibration", calibration, "-o", scratch / "out")

    start_up = min(predict(BATCH_SIZE)[0] for _ in range(2))  # the first run may compile the kernel
    print(f"ResNet-20; start-up takes {start_up:.1f} s of processor time")
    for count in (2_000, 20_000):
        seconds, memory = predict(count)
        print(f"{count:>6} files: {seconds - start_up:5.1f} s after start-up, peak memory {memory:.0f} MiB")


def throughput(data, scratch, name, count, rounds):
    originals = open_folder(data / "photos/calibration")
    (folder := scratch / "resized").mkdir()
    for place in range(count):
        Image.fromarray(originals.read(place)).resize(PHOTO_SIZE).save(folder / f"{place}.jpg", quality=90)
    model = unshift.load(name, calibration="ready")
    batches = [batch.inputs for batch in load_batches(open_folder(folder), model.preprocessing, BATCH_SIZE)]

    @torch.inference_mode()
    def model_alone():
        for batch in batches:
            model(batch)

    def from_files():
        unshift.write_predictions(model, folder, scratch / "predictions.csv", force=True)

    unshift.predict(model, sorted(folder.iterdir())[:BATCH_SIZE])
    pairs = [(timed(model_alone), timed(from_files)) for _ in range(rounds)]
    alone, whole = (count / median(seconds) for seconds in zip(*pairs, strict=True))
    print(f"{name}: {alone:.1f} images/s alone, {whole:.1f} from files to CSV, {whole / alone:.0%}")


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", choices=["scaling", "throughput"])
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="for the throughput")
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "throughput":
            scaling(arguments.data, Path(scratch))
        if arguments.only != "scaling":
            throughput(arguments.data, Path(scratch), arguments.model, 512, arguments.rounds)


if __name__ == "__main__":
    main()
