"""How closely the corruptions agree with the published generators, and how long they take.

python benchmarks/corruptions.py agreement --data $DATA
python benchmarks/corruptions.py time --data $DATA
"""

import argparse
import csv
import time
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from unshift.corruptions import SUITES, corrupt, image_rng
from unshift.data.datasets import open_dataset
from unshift.data.folder import open_folder

STATISTICS = ("rmse_from_clean", "mean", "horizontal_step", "vertical_step")


def clean_images(data: Path, suite: str) -> np.ndarray:
    """The images on which the published generators' statistics were taken."""
    if suite == "imagenet":
        images, count = open_folder(data / "photos/calibration/flickr"), 48
    elif suite == "cifar10":
        images, count = open_dataset("cifar10", data / "cifar10-subset", split="test"), 300
    else:
        images, count = open_dataset("mnist", data / "mnist", split="test"), 1000
    return np.stack([images.read(index) for index in range(count)])


def published(data: Path) -> dict[tuple[str, str, int | None], np.ndarray]:
    with (data / "corrupted/generator-statistics.csv").open(newline="") as file:
        return {
            (row["suite"], row["corruption"], int(row["severity"]) if row["severity"] else None): np.array(
                [float(row[statistic]) for statistic in STATISTICS]
            )
            for row in csv.DictReader(file)
        }


def statistics(clean: np.ndarray, suite: str, name: str, severity: int | None, seed: int) -> np.ndarray:
    corrupted = np.array(
        [
            corrupt(image, name, severity, suite=suite, rng=image_rng(seed, name, severity, index))
            for index, image in enumerate(clean)
        ],
        dtype=np.float32,
    )
    steps = [np.abs(np.diff(corrupted, axis=axis)).mean() for axis in (2, 1)]
    return np.array([np.sqrt(np.square(corrupted - clean).mean()), corrupted.mean(), *steps])


def show_agreement(data: Path, seeds: int) -> None:
    """The published figures are one random draw, so the mean over our seeds is shown beside our worst seed."""
    clean = {suite: clean_images(data, suite) for suite in SUITES}
    gaps = defaultdict(list)
    for (suite, name, severity), expected in published(data).items():
        ours = np.array([statistics(clean[suite], suite, name, severity, seed) for seed in range(seeds)])
        gaps[suite, name].append(ours / expected - 1)
    print(f"Largest gap over all severities and {len(STATISTICS)} statistics")
    print(f"{'suite':9}{'corruption':18}{f'mean of {seeds} seeds':>16}{'worst seed':>12}")
    for (suite, name), gap in gaps.items():
        print(f"{suite:9}{name:18}{np.abs(np.mean(gap, axis=1)).max():16.1%}{np.abs(gap).max():12.1%}")


def show_time(data: Path) -> None:
    cv2.setNumThreads(1)
    photos = clean_images(data, "imagenet")[:9]
    slowest: dict[str, dict[str, float]] = defaultdict(dict)
    for suite in SUITES.values():
        for name, severity in suite.parts:
            seconds = []
            for index, photo in enumerate(photos):
                start = time.perf_counter()
                corrupt(photo, name, severity, suite=suite.name, rng=image_rng(0, name, severity, index))
                seconds.append(time.perf_counter() - start)
            slowest[name][suite.name] = max(slowest[name].get(suite.name, 0), 1000 * np.median(seconds))
    print("Median ms for a 224x224 colour photo at the slowest severity, on one thread")
    print(f"{'corruption':18}" + "".join(f"{suite:>10}" for suite in SUITES))
    for name, times in slowest.items():
        print(f"{name:18}" + "".join(f"{times[suite]:10.1f}" if suite in times else " " * 10 for suite in SUITES))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["agreement", "time"])
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--seeds", type=int, default=4)
    arguments = parser.parse_args()
    if arguments.measure == "agreement":
        show_agreement(arguments.data, arguments.seeds)
    else:
        show_time(arguments.data)


if __name__ == "__main__":
    main()
