"""The kernel alone on ResNet-50's site shapes, as a share of the device's copy bandwidth. Needs no download.

python -m benchmarks.kernel [--device cuda]
"""

import argparse
from functools import partial

import torch

from benchmarks.common import describe_machine, time_side_by_side
from unshift import kernels

SHAPES = [(64, 112 * 112), (256, 56 * 56), (512, 28 * 28), (1024, 14 * 14), (2048, 7 * 7)]
REPEATS = 10  # in one timing, so that launching and waiting count for little


def repeatedly(function, *args, **kwargs) -> None:
    for _ in range(REPEATS):
        function(*args, **kwargs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    device = parser.parse_args().device
    images, dtypes = (256, [torch.float16, torch.float32]) if device.type == "cuda" else (16, [torch.float32])
    print(describe_machine(device))
    for dtype in dtypes:
        for channels, positions in SHAPES:
            planes = torch.randn(images, channels, positions, device=device, dtype=dtype)
            table = kernels.integrate(torch.randn(channels, 64).sort().values.relu()).to(device)
            mix = torch.tensor([0.9, 0.1, 0, 0.04], device=device).repeat(1, channels, 1)
            correct = partial(kernels.correct, correction=kernels.Correction(table, mix, table[:1]), overwrite=True)
            runs = {
                "copy": partial(repeatedly, torch.empty_like(planes).copy_, planes),
                "contiguous": partial(repeatedly, correct, planes),
                "channels-last": partial(repeatedly, correct, planes.mT.contiguous().mT),
            }
            times = time_side_by_side(runs, 0.3, device)
            copy = times.pop("copy")
            shares = " | ".join(f"{layout} {copy / seconds:.0%}" for layout, seconds in times.items())
            bandwidth = 2 * planes.nbytes * REPEATS / copy / 1e9
            print(f"{dtype} | {images} x {channels} x {positions} | copy {bandwidth:.0f} GB/s | {shares}", flush=True)


if __name__ == "__main__":
    main()
