"""Does a correction ever wreck a model, and what does `predict`'s check of a folder cost?

    python -m benchmarks.safety real --data $DATA --work runs/safety
    python -m benchmarks.safety corruptions --data $DATA --work runs/safety
    python -m benchmarks.safety time --data $DATA --work runs/safety

Models and calibrations are made once, and kept in `--work`.
"""

import argparse
from pathlib import Path

from benchmarks.common import describe_machine
from benchmarks.safety import costs, real_shifts
from unshift.devices import resolve_device

EXPERIMENTS = {"real": real_shifts.run, "corruptions": costs.gain_kept, "time": costs.added_time}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--models", nargs="+", help="real: cnn, resnet18. corruptions: mnist, cifar10, photos.")
    parser.add_argument("--split", choices=["train", "test"], default="test", help="develop on the targets' train/")
    parser.add_argument("--device", type=resolve_device, default="auto")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    print(describe_machine(arguments.device))
    EXPERIMENTS[arguments.experiment](arguments)


if __name__ == "__main__":
    main()
