"""`check` on real sites, fleets and years. Scans are made once, in --work. `detection` needs DataEval.

python -m benchmarks.check [EXPERIMENT ...] --data $DATA --models adapt-work --work check-work
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import torch

from benchmarks.check import other_models, trials
from benchmarks.check.readings import DEVELOPMENT, Site
from benchmarks.common import describe_machine
from benchmarks.subjects import COLLECTIONS

ON_SITES = {each.__name__: each for each in (trials.detection, trials.cameras, trials.minority, trials.history)}
EXPERIMENTS = [*ON_SITES, "onnx", "detector"]


def print_sums(outcomes: dict[str, list[tuple[str, dict]]]) -> None:
    """For each kind of case, a row for each set of collections."""
    sums = defaultdict(lambda: defaultdict(Counter))
    for name, cases in outcomes.items():
        for kind, outcome in cases:
            sums[kind][name].update({"cases": 1} | {key: int(value) for key, value in outcome.items()})
    for kind, rows in sums.items():
        print(f"{kind}: {', '.join(next(iter(rows.values())))}")
        print("  " + " | ".join(f"{name} {' '.join(map(str, row.values()))}" for name, row in rows.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="*", default=EXPERIMENTS, help=", ".join(EXPERIMENTS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", type=Path, required=True, help="a folder for the source models")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the scans")
    parser.add_argument("--split", choices=["test", "train"], default="test", help="train is for development")
    parser.add_argument("--only", nargs="*", default=[""], help="for onnx: the cases that hold one of these texts")
    arguments = parser.parse_args()
    if unknown := set(arguments.experiments) - set(EXPERIMENTS):
        parser.error(f"no experiment is called {unknown.pop()}")

    for folder in (arguments.models, arguments.work):
        folder.mkdir(parents=True, exist_ok=True)
    print(describe_machine(torch.device("cpu")))
    names = COLLECTIONS if arguments.split == "test" else DEVELOPMENT
    sites = [Site(name, arguments.split, arguments.data, arguments.models, arguments.work) for name in names]
    for name in arguments.experiments:
        print(f"\n{name}")
        if name == "onnx":
            print_sums({"all": list(other_models.onnx(arguments.data, arguments.models, arguments.only))})
            continue
        with torch.no_grad():
            if name == "detector":
                print_sums({"all": list(other_models.detector(arguments.data, np.random.default_rng(0)))})
                continue
            found = {site.collection: list(ON_SITES[name](site, np.random.default_rng(0))) for site in sites}
        held_out = [case for collection, cases in found.items() if collection not in DEVELOPMENT for case in cases]
        print_sums(found | {"held out": held_out, "all": [case for cases in found.values() for case in cases]})


if __name__ == "__main__":
    main()
