"""`adapt` under real shifts. Each finished trial is added to the results file, and is not run again.

python -m benchmarks.adapt [EXPERIMENT ...] --data $DATA --work adapt-work --seeds 3
"""

import argparse
import json
from dataclasses import asdict, astuple
from pathlib import Path
from statistics import mean

from benchmarks.adapt.cases import EXPERIMENTS
from benchmarks.adapt.trials import run_trial
from benchmarks.common import describe_machine
from unshift.devices import resolve_device


def print_row(case, records) -> None:
    def shown(key: str) -> str:
        return f"{mean(each[key] for each in records):.1f}" if key in records[0] else ""

    chosen = sorted({each["result"]["method"] for each in records if "result" in each})
    least = min(each["top1"] - each["plain_top1"] for each in records)
    figures = [shown(f"{site}{name}top1") for site in ("", "old_") for name in ("plain_", "")]
    figures[2:2] = f"{least:+.1f}", shown("plain_balanced"), shown("balanced")
    print(
        " ".join(filter(None, astuple(case))),
        len(records),
        *figures,
        "/".join(chosen),
        shown("cpu_seconds"),
        sep=" | ",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="*", default=list(EXPERIMENTS), help=", ".join(EXPERIMENTS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True, help="a folder for source models and results")
    parser.add_argument("--seeds", type=int, default=1, help="run seeds from 0 up to this")
    parser.add_argument("--only", nargs="*", default=[""], help="run the cases whose row holds one of these texts")
    parser.add_argument("--split", default="test", help="score on train, to develop")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    if unknown := set(arguments.experiments) - set(EXPERIMENTS):
        parser.error(f"no experiment is called {unknown.pop()}")

    device, results = resolve_device(arguments.device), arguments.work / f"results-{arguments.split}.jsonl"
    arguments.work.mkdir(parents=True, exist_ok=True)
    print(describe_machine(device))
    results.touch()
    records = [json.loads(line) for line in results.read_text().splitlines()]
    print(
        "case | seeds | plain | top-1 | least gain | plain balanced | balanced",
        "old site, plain | old site | chosen | CPU seconds",
        sep=" | ",
    )
    for case in (case for name in arguments.experiments for case in EXPERIMENTS[name]):
        if not any(text in " ".join(filter(None, astuple(case))) for text in arguments.only):
            continue
        done = [each for each in records if each["case"] == asdict(case)]
        for seed in sorted(set(range(arguments.seeds)) - {each["seed"] for each in done}):
            done.append(
                {"case": asdict(case), "seed": seed}
                | run_trial(case, seed, arguments.data, arguments.work, device, arguments.split)
            )
            with results.open("a") as file:
                print(json.dumps(done[-1]), file=file)
        print_row(case, done)


if __name__ == "__main__":
    main()
