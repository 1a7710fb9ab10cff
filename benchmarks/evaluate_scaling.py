"""How the time and peak memory of `unshift.evaluate` grow from 1,000 to 10,000 images. Needs no data.

python benchmarks/evaluate_scaling.py

The model is tiny, so that evaluation's own costs show. Each count runs in a process of its own.
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from torch import nn

import unshift

SIDE = 64  # as floats, 10,000 such images and their corrupted copies would take 940 MiB


def images(count):
    for _ in range(count // 100):
        yield torch.randint(256, (100, 3, SIDE, SIDE)) / 255, torch.randint(10, (100,))


def measure(count):
    """Seconds and peak MiB for all four methods on `count` images, clean and under one corruption."""
    torch.manual_seed(0)
    features = [nn.Conv2d(3, 8, 4, stride=4), nn.BatchNorm2d(8), nn.ReLU()]
    model = nn.Sequential(*features, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 10))
    calibration = unshift.calibrate(model, images(100))

    def run(count):
        start = time.perf_counter()
        result = unshift.evaluate(model, images(count), calibration, corruptions="contrast", severities=[3])
        assert (result.provenance["images"], len(result.methods)) == (2 * count, 4)
        return time.perf_counter() - start

    run(200)  # imports and compilation
    return run(count), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        few, many = pool.map(measure, (1_000, 10_000))
    for count, (seconds, memory) in ((1_000, few), (10_000, many)):
        print(f"{count:>6} images: {seconds:5.2f} s, peak memory {memory:.0f} MiB")
    print(
        f"Ten times the images take {many[0] / few[0]:.1f} times the time and {many[1] / few[1]:.2f} times the memory."
    )


if __name__ == "__main__":
    main()
