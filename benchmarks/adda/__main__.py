"""ADDA's accuracy over seeds. Each finished trial is added to the results file, and is not run again.

python -m benchmarks.adda [EXPERIMENT ...] --data $DATA --results adda.jsonl

To share the work, give each process its own --seed and results file, and concatenate the files.
"""

import argparse
import json
from collections import defaultdict
from dataclasses import asdict
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.adda.trials import METHODS, Trial, run_trial
from unshift.devices import resolve_device
from unshift.reporting.environment import hardware, versions

TASKS = [("mnist", "usps"), ("usps", "mnist"), ("svhn", "mnist")]
# Each experiment's tasks, model and methods.
EXPERIMENTS = {
    "digits": (TASKS, "batch", ("refined",)),
    "photos": ([("amazon", "webcam"), ("webcam", "amazon")], "timm/resnet18.a1_in1k", ("refined",)),
    "skew": (TASKS, "batch", ("refined",)),
    "plain": (TASKS, "none", ("published",)),
    "plain-refined": (TASKS, "none", ("refined",)),
    "discriminator": (TASKS[:1], "none", ("with LogSoftmax", "on logits")),
}


def print_table(records: list[dict]) -> None:
    groups = defaultdict(list)
    for each in sorted(records, key=lambda each: each["seed"]):
        groups[each["experiment"], f"{each['source']} to {each['target']}"].append(each)
    print("| Experiment | Task | Model | Mean | Worst | Least gain | By seed |\n|---|---|---|---|---|---|---|")
    for (experiment, task), group in sorted(groups.items()):
        accuracy = {name: 100 * np.array([each["accuracy"][name] for each in group]) for name in group[0]["accuracy"]}
        for name, values in accuracy.items():
            gain = f"{(values - accuracy['source only']).min():+.1f}" if name in METHODS else ""
            by_seed = ", ".join(f"{value:.1f}" for value in values)
            print(f"| {experiment} | {task} | {name} | {values.mean():.1f} | {values.min():.1f} | {gain} | {by_seed} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="*", default=list(EXPERIMENTS), help=", ".join(EXPERIMENTS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5, help="run seeds from 0 up to this")
    parser.add_argument("--seed", type=int, help="run this seed alone")
    parser.add_argument("--source", help="run the tasks with this source alone")
    parser.add_argument("--models", type=Path, help="a folder that keeps the source LeNets for other experiments")
    parser.add_argument("--photo-size", type=int, help="default: the model's own")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    if unknown := set(arguments.experiments) - set(EXPERIMENTS):
        parser.error(f"no experiment is called {unknown.pop()}")

    device = resolve_device(arguments.device)
    arguments.results.touch()
    if arguments.models:
        arguments.models.mkdir(parents=True, exist_ok=True)
    records = [json.loads(line) for line in arguments.results.read_text().splitlines()]
    done = {(each["experiment"], each["source"], each["seed"]) for each in records}
    seeds = range(arguments.seeds) if arguments.seed is None else [arguments.seed]
    for seed, experiment in product(seeds, arguments.experiments):
        tasks, model, methods = EXPERIMENTS[experiment]
        for source, target in tasks:
            if (experiment, source, seed) not in done and arguments.source in (None, source):
                trial = Trial(experiment, source, target, model, methods, seed)
                result = run_trial(trial, arguments.data, device, arguments.photo_size, arguments.models)
                records.append(asdict(trial) | result | {"hardware": hardware(device), "versions": versions()})
                with arguments.results.open("a") as results:
                    print(json.dumps(records[-1]), file=results)
    print_table([each for each in records if each["experiment"] in arguments.experiments])


if __name__ == "__main__":
    main()
