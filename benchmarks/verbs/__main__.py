"""The time of each verb. Every run is a fresh process, and rivals take turns. Prints Markdown tables.

python -m benchmarks.verbs predict-one predict-large --work verbs-work
python -m benchmarks.verbs adapt-everyday check-teacher --work verbs-work --data $DATA --release ../released
python -m benchmarks.verbs every-verb --work verbs-work --verbs predict evaluate --inputs few many
"""

import argparse
import shlex
from functools import partial
from pathlib import Path

import torch

from benchmarks.common import describe_machine
from benchmarks.verbs import every_verb, predicting, scaling, sites
from benchmarks.verbs.bench import Bench

JOBS = {
    "adapt-everyday": partial(sites.adapt, usual=sites.CARTOONS, kind="head", with_source=False),
    "adapt-specialist": partial(sites.adapt, usual=sites.SONAR, kind="fine-tuned", with_source=True),
    "check-teacher": sites.check_with_teacher,
    "check-drift": sites.check_without_teacher,
    "predict-one": predicting.one_image,
    "predict-large": predicting.large_photos,
    "predict-decoding": predicting.decoding,
    "adapt-scaling": scaling.adapt,
    "scaling": scaling.other_verbs,
    "every-verb": every_verb.every_verb,
    "demo": every_verb.demo,
}


def main() -> None:
    def absolute(path: str) -> Path:
        return Path(path).resolve()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=JOBS, metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--work", type=absolute, required=True, help="a folder for source models and made-up images")
    parser.add_argument("--data", type=absolute, help="for the jobs of adapt and check")
    parser.add_argument("--release", type=absolute, help="a checkout of the release to compare with")
    parser.add_argument("--pair", metavar="COLLECTION/SOURCE:TARGET", help="in place of the job's own")
    parser.add_argument("--kind", choices=["head", "fine-tuned"], help="the source model, likewise")
    parser.add_argument("--flags", type=shlex.split, default=[], help="more for adapt or check, as --flags='--seed 1'")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="for the jobs of predict")
    parser.add_argument("--verbs", nargs="+", choices=every_verb.VERBS, default=[*every_verb.VERBS])
    parser.add_argument("--inputs", nargs="+", choices=every_verb.INPUTS, default=[*every_verb.INPUTS])
    parser.add_argument("--rounds", type=int, help="turns, of which the median counts; by default 1 to 5")
    parser.add_argument("--scale", type=float, default=1, help="the share of the images to use, for a quick look")
    bench = parser.parse_args(namespace=Bench())
    print(describe_machine(torch.device("cpu")))
    for job in bench.jobs:
        JOBS[job](bench)


if __name__ == "__main__":
    main()
