"""How time and peak memory grow from 5,000 to 50,000 images, with a small model."""

import json
from functools import partial

from benchmarks.subjects import domains_of, open_domain, source_model
from benchmarks.verbs.bench import Bench, print_heading, print_row
from benchmarks.verbs.every_verb import Case
from benchmarks.verbs.inputs import Folder, crops, small_teacher
from benchmarks.verbs.processes import Run, side_by_side

_COUNTS = 5_000, 50_000
_COLUMNS = "Job", "Images", "Time", "Ratio", "Peak memory", "Ratio", "Notes"


def adapt(bench: Bench) -> None:
    """From start to end, on crops of a real site, with the source and a cold cache."""
    data, (source, target) = bench.needed("data"), domains_of(name := bench.pair or "hand_signs/ankara:massey")
    source_model("cnn", source, data, bench.work).save(weights := bench.scratch / "cnn.safetensors")
    flags = ["--model", "benchmarks.subjects:small_cnn", "--weights", weights, "-o", "adapted.safetensors", "--json"]
    flags += ["--teacher", small_teacher(bench.scratch), *bench.flags]
    runs = {}
    for count in map(bench.count, _COUNTS):
        folder = crops(open_domain(data, target), count, bench.scratch / f"{target}-{count}-crops")
        runs[count] = partial(bench.current.command, "adapt", data / "real" / source / "train", folder, *flags)
    timed = side_by_side(runs, bench.rounds or 1)
    methods = " and ".join(json.loads(run.stdout)["method"] for run in timed.values())
    print_heading(*_COLUMNS)
    _print_growth(f"`adapt`, {name}", timed, f"Chose {methods}")


def other_verbs(bench: Bench) -> None:
    """From Python, after a call on a few images that imports and compiles."""
    print_heading(*_COLUMNS)
    for verb in ("predict", "calibrate", "evaluate"):
        timed = {}
        for count in map(bench.count, _COUNTS):
            run = bench.calls(*(Case(Folder(each, (32, 32), 10), bench).call(verb) for each in (50, count)))
            timed[count] = run._replace(seconds=run.own_seconds)
        _print_growth(f"`{verb}`", timed, "After start-up")


def _print_growth(job: str, timed: dict[int, Run], notes: str) -> None:
    few, many = timed[min(timed)], timed[max(timed)]
    time = f"{few.seconds:.1f} and {many.seconds:.1f} s", f"{many.seconds / few.seconds:.1f}x"
    memory = f"{few.peak_mib:,.0f} and {many.peak_mib:,.0f} MiB", f"{many.peak_mib / few.peak_mib:.2f}x"
    print_row(job, f"{min(timed):,} and {max(timed):,}", *time, *memory, notes)
