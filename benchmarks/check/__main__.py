"""`check` under real and synthetic shifts. Each finished case is added to the results file, and is not run again.

python -m benchmarks.check [EXPERIMENT ...] --data $DATA --work check-work
python -m benchmarks.check --scaling 1000 --data $DATA --work check-work
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import torch

from benchmarks.check import trials
from benchmarks.check.readings import DOMAINS, PAIRS, SHIFTED_DOMAINS, SHIFTS, Readings
from benchmarks.common import describe_machine

COSTLY = 0.05


def print_detection(done: dict) -> None:
    kinds = defaultdict(list)
    for (source, target, shift), records in done.items():
        kinds[
            "real pairs" if not shift else "turned, swapped" if shift in ("turned", "swapped") else "corruptions"
        ] += records
        if records[0]["cost"] >= COSTLY and not all(each["drifted"] for each in records):
            print(f"missed: {source} {shift or target}, cost {records[0]['cost']:.2f}", counts(records, "drifted"))
    print("kind | folders that cost 5 points | check finds | plain MMD finds | other folders | check | plain MMD")
    for kind, records in kinds.items():
        parts = ([each for each in records if (each["cost"] >= COSTLY - 1e-6) == costly] for costly in (True, False))
        print(kind, *(figure for part in parts for figure in (len(part), *counts(part, "drifted", "mmd"))), sep=" | ")


def print_false_alarms(done: dict) -> None:
    print("images | folders | check | plain MMD | another mix reported")
    for kind in dict.fromkeys(kind for _, kind in done):
        records = [each for case, records in done.items() if case[1] == kind for each in records]
        print(kind, len(records), *counts(records, "drifted", "mmd", "mix"), sep=" | ")


def print_fixes(done: dict) -> None:
    for case, (record,) in done.items():
        print(*case, record["drifted"], record["fix"], sep=" | ")


def counts(records: list[dict], *keys: str) -> list[int]:
    return [sum(each[key] for each in records) for key in keys]


def experiments(split: str) -> dict:
    """For each: its trial, its cases and its table."""
    pairs = [(*pair, "") for pair in PAIRS]
    shifts = [(domain, domain, shift) for domain in SHIFTED_DOMAINS for shift in SHIFTS[split]]
    fresh = [(domain, kind) for kind in ("50", "all", "mix") for domain in DOMAINS]
    slips = [(domain, shift) for domain in SHIFTED_DOMAINS for shift in ("turned", "swapped")]
    return {
        "detection": (trials.detection, pairs + shifts, print_detection),
        "false-alarms": (
            trials.false_alarms,
            fresh + [(each, "frames") for each in SHIFTED_DOMAINS],
            print_false_alarms,
        ),
        "fixes": (trials.fixes, slips, print_fixes),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    names = list(experiments("test"))
    parser.add_argument("experiments", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True, help="a folder for readings and results")
    parser.add_argument("--split", choices=list(SHIFTS), default="test", help="train is for development")
    parser.add_argument("--only", nargs="*", default=[""], help="run the cases whose row holds one of these texts")
    parser.add_argument("--scaling", type=int, metavar="IMAGES", help="measure time and memory instead")
    parser.add_argument("--no-teacher", action="store_true", help="for --scaling")
    arguments = parser.parse_args()
    if unknown := set(arguments.experiments) - set(names):
        parser.error(f"no experiment is called {unknown.pop()}")

    arguments.work.mkdir(parents=True, exist_ok=True)
    readings = Readings(arguments.data, arguments.work, arguments.split)
    print(describe_machine(torch.device("cpu")))
    if arguments.scaling:
        print(trials.scaling(readings, arguments.scaling, None if arguments.no_teacher else "auto"))
        return

    results = arguments.work / f"results-{arguments.split}.jsonl"
    results.touch()
    saved = [json.loads(line) for line in results.read_text().splitlines()]
    for name in arguments.experiments:
        trial, cases, print_table = experiments(arguments.split)[name]
        done = {tuple(each["case"]): each["records"] for each in saved if each["experiment"] == name}
        for case in cases:
            if case not in done and any(text in " ".join(case) for text in arguments.only):
                done[case] = trial(readings, *case)
                with results.open("a") as file:
                    print(json.dumps({"experiment": name, "case": case, "records": done[case]}), file=file)
        print(f"\n{name}: {len(done)} of {len(cases)} cases", flush=True)
        if done:
            print_table(done)


if __name__ == "__main__":
    main()
