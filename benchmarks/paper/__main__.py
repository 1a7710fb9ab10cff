"""One command for each table and figure of the NP-C paper. Table 4, on time, is benchmarks/speed.py.

python -m benchmarks.paper table2 --data $DATA
python -m benchmarks.paper table2 --clean data/cifar10 --corrupted data/CIFAR-10-C --model runs/cifar10-*.safetensors
"""

import argparse
import sys
from pathlib import Path

from benchmarks.paper import layers, sweeps, tables
from unshift import UnshiftError

EXPERIMENTS = {
    "table1": tables.table1,
    "table2": tables.table2,
    "table3": tables.table3,
    "figure2": sweeps.figure2,
    "figure3": layers.figure3,
    "figure4": layers.figure4,
    "figure5": layers.figure5,
    "figure6": sweeps.figure6,
    "figure7": sweeps.figure7,
}


def parse(words=None):
    listing = "\n".join(f"  {name:8} {run.__doc__.splitlines()[0]}" for name, run in EXPERIMENTS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks.paper",
        description=__doc__,
        epilog=f"experiments:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("experiment", choices=EXPERIMENTS)
    add("--data", type=Path, metavar="DIR", help="The benchmark data, for whatever the next three options leave out.")
    add("--clean", type=Path, metavar="DIR", help="MNIST or CIFAR-10; for ImageNet models, photos to calibrate on.")
    add("--corrupted", type=Path, metavar="PATH", help="The official MNIST-C, CIFAR-10-C or ImageNet-C.")
    add("--model", nargs="+", help="Files from `unshift train`; for table3 and figure5, hub ids.")
    add("--fast", action="store_true", help="Use NPC at the paper's strength in place of PaperNPC and its sorts.")
    add("--tune", action="store_true", help="For table1 and table2: also NP-C tuned on held-out shifts.")
    add("--sample", type=int, metavar="N", help="Images for each corruption and severity. Default: all.")
    add("--calibration-images", type=int, default=1000, metavar="N", help="Default: %(default)s.")
    add("--device", default="auto")
    add("--output", type=Path, default=Path("runs/paper"), metavar="DIR", help="For plots. Default: %(default)s.")
    return parser.parse_args(words)


def main(words=None):
    arguments = parse(words)
    try:
        EXPERIMENTS[arguments.experiment](arguments)
    except UnshiftError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
