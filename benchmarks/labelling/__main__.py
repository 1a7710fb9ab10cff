"""Labelling, junk and new classes, on the scans that benchmarks.replay has saved. All images are from train/.

python -m benchmarks.labelling rounds --work adapt-work
python -m benchmarks.labelling classes --work adapt-work
python -m benchmarks.labelling junk --work adapt-work --data $DATA
python -m benchmarks.labelling adapt --work adapt-work --data $DATA --kind cnn --pair steel/neu:xsdd
"""

import argparse
from pathlib import Path

import torch

from benchmarks.labelling import junk, new_classes, rounds
from benchmarks.replay.cases import load_cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", nargs="+", choices=["rounds", "classes", "junk", "adapt"])
    parser.add_argument("--work", type=Path, required=True, help="the folder of benchmarks.replay")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--kind", default="fine-tuned", help="of the model to adapt")
    parser.add_argument("--pair", action="append", help="to adapt; repeat it for several")
    arguments = parser.parse_args()
    cases = [case for case in load_cases(arguments.work) if not case.twist]
    with torch.no_grad():
        if "rounds" in arguments.experiment:
            rounds.print_curves(cases)
            rounds.print_time(cases)
        if "classes" in arguments.experiment:
            new_classes.print_recall(cases)
            new_classes.print_groups(cases)
        if "junk" in arguments.experiment:
            junk.print_detection(cases, arguments.data, arguments.work)
    if "adapt" in arguments.experiment:
        junk.print_adapted(arguments.kind, arguments.pair or rounds.SPECIALIST_PAIRS, arguments.data, arguments.work)


if __name__ == "__main__":
    main()
