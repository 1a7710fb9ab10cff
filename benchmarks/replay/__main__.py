"""The rules of `check` and `adapt`, replayed on saved scans. Missing scans are made first, in an hour or two.

python -m benchmarks.replay --data $DATA --work adapt-work
python -m benchmarks.replay --data $DATA --work adapt-work --rule least_chance=0.7
python -m benchmarks.replay --data $DATA --work adapt-work --fit
"""

import argparse
import ast
import time
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.replay.cases import load_cases
from benchmarks.replay.fitting import fit_weights
from benchmarks.replay.scans import SUBJECTS, scan_model, scan_teacher, teacher_path
from benchmarks.replay.scoring import print_tables, replay
from benchmarks.subjects import COLLECTIONS
from unshift.evidence.rules import RULES
from unshift.teacher import load_teacher


def make_scans(data: Path, work: Path) -> None:
    (work / "scans").mkdir(parents=True, exist_ok=True)
    domains = [f"{name}/{site}" for name, sites in COLLECTIONS.items() for site in sites]
    if missing := [each for each in domains if not teacher_path(each, work).exists()]:
        teacher = load_teacher("auto", torch.device("cpu"))
        for domain in missing:
            scan_teacher(domain, teacher, data, work)
    for subject in SUBJECTS:
        if not subject.path(work).exists():
            scan_model(subject, data, work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="without it, only the scans that exist are replayed")
    parser.add_argument("--work", type=Path, required=True, help="a folder for source models and scans")
    parser.add_argument("--rule", action="append", default=[], metavar="NAME=VALUE", help="change a field of Rules")
    parser.add_argument("--fit", action="store_true", help="print the weights that all collections together give")
    arguments = parser.parse_args()
    if arguments.data:
        make_scans(arguments.data, arguments.work)

    started, changes = time.perf_counter(), dict(each.split("=", 1) for each in arguments.rule)
    rules = replace(RULES, **{name: ast.literal_eval(value) for name, value in changes.items()})
    with torch.no_grad():
        cases = load_cases(arguments.work)
        weights = fit_weights(cases)
        if arguments.fit:
            print(weights[None])
            return
        fair = {collection: replace(rules, pooling_weights=each) for collection, each in weights.items()}
        print_tables([run for case in cases for run in replay(case, fair[case.collection])])
    print(f"\n{len(cases)} cases in {time.perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
