"""Peak memory of ResNet-50, plain and with every site corrected, each in a process of its own. Needs no download.

python -m benchmarks.memory
"""

import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch
from torchvision.models import resnet50

import unshift


def model() -> torch.nn.Module:
    torch.manual_seed(0)
    return resnet50(zero_init_residual=True).eval()


def calibrate(path: Path) -> None:
    unshift.calibrate(model(), torch.randn(2, 3, 224, 224)).save(path)


@torch.no_grad()
def peak_mib(batch: int, calibration: Path | None) -> float:
    module = unshift.NPC(model(), unshift.Calibration.load(calibration)) if calibration else model()
    for _ in range(2):
        module(torch.randn(batch, 3, 224, 224))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    fresh_processes = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh_processes as pool:
        path = Path(folder, "calibration.safetensors")
        pool.submit(calibrate, path).result()
        for batch in (1, 16):
            plain, corrected = pool.map(peak_mib, (batch, batch), (None, path))
            print(f"batch {batch} | plain {plain:.0f} MiB | corrected {corrected:.0f} MiB | {corrected / plain:.2f}x")


if __name__ == "__main__":
    main()
