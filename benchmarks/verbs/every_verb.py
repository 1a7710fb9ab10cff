"""Each verb on each kind of input, from the command line and from Python, with a small model and a small teacher."""

import shlex
import tempfile
from pathlib import Path

from benchmarks.verbs.bench import Bench, print_heading, print_row
from benchmarks.verbs.inputs import PHOTO, TWELVE_MEGAPIXELS, Folder, small_model, small_teacher

INPUTS = {
    "few": Folder(50, (32, 32), 2),
    "photos": Folder(500, PHOTO, 10),
    "large": Folder(50, TWELVE_MEGAPIXELS, 2),
    "many": Folder(50_000, (32, 32), 1000),
}
# The arguments of each command, and the call that does the same. `index` counts the calls of a process.
VERBS = {
    "predict": (
        "{new} --model {model} --calibration {calibration} -o out.csv",
        "write_predictions(unshift.load({model}, calibration={calibration}), {new}, f'{{index}}.csv')",
    ),
    "calibrate": (
        "{new} --model {model} -o out.safetensors",
        "calibrate(unshift.load({model}), {new}).save(f'{{index}}.safetensors')",
    ),
    "evaluate": (
        "{new} --model {model} --calibration {calibration} --suite cifar10 --corruption contrast --severity 3",
        "evaluate(unshift.load({model}, calibration={calibration}), {new}, "
        "suite='cifar10', corruptions='contrast', severities=[3])",
    ),
    "corrupt": (
        "{new} -o out --suite cifar10 --size 32 --corruption contrast --severity 3",
        "corrupt_folder({new}, str(index), suite='cifar10', size=32, names=['contrast'], severities=[3])",
    ),
    "train": (
        "{new} --model lenet --epochs 1 -o out.safetensors",
        "train({new}, 'lenet', epochs=1, output=f'{{index}}.safetensors')",
    ),
    "export": (
        "--model {model} --calibration {calibration} -o out.onnx",
        "export_onnx(unshift.load({model}, calibration={calibration}), f'{{index}}.onnx')",
    ),
    "inspect": ("{calibration}", "describe({calibration})"),
    "check": (
        "{new} --model {model} --reference {old} --teacher {teacher}",
        "check(unshift.load({model}), {new}, reference={old}, teacher={teacher})",
    ),
    "label": ("{new} --model {model} --teacher {teacher} -o out.csv --no-browser", None),
    "adapt": (
        "{old} {new} --model {model} --teacher {teacher} -o out.safetensors",
        "adapt(unshift.load({model}), {new}, source={old}, teacher={teacher}).save(f'{{index}}.safetensors')",
    ),
}
_READ_NO_IMAGES = ("export", "inspect")
_PAGE_IS_UP = "Label the images at"


class Case:
    def __init__(self, folder: Folder, bench: Bench) -> None:
        work = bench.scratch
        model, calibration = small_model(folder.classes, work)
        self._paths = {"new": folder.path(work), "old": folder.old_site().path(work), "teacher": small_teacher(work)}
        self._paths |= {"model": model, "calibration": calibration}

    def arguments(self, verb: str) -> list[str]:
        return [verb, *(word.format(**self._paths) for word in shlex.split(VERBS[verb][0]))]

    def call(self, verb: str) -> str:
        return "unshift." + VERBS[verb][1].format(**{name: repr(str(path)) for name, path in self._paths.items()})


def every_verb(bench: Bench) -> None:
    """Cold is the first run after installing, with no compiled kernel and no embedding. `label` ends at its link."""
    print_heading("Verb", "Images", "Command, cold", "Warm", "Peak memory", "Python, first call", "Second")
    for name in bench.inputs:
        folder = INPUTS[name]._replace(count=bench.count(INPUTS[name].count, least=max(50, INPUTS[name].classes)))
        case = Case(folder, bench)
        for verb in bench.verbs:
            if verb in _READ_NO_IMAGES and name != bench.inputs[0]:
                continue
            with tempfile.TemporaryDirectory() as caches:
                options = {"caches": Path(caches), "until": _PAGE_IS_UP}
                cold, warm = (bench.current.command(*case.arguments(verb), **options) for _ in range(2))
                calls = ["", ""]
                if VERBS[verb][1]:
                    printed = bench.calls(*[case.call(verb)] * 2, **options).stdout.split()
                    calls = [f"{float(seconds):.1f} s" for seconds in printed[-2:]]
            times = f"{cold.seconds:.1f} s", f"{warm.seconds:.1f} s", f"{warm.peak_mib:,.0f} MiB"
            print_row(f"`{verb}`", "" if verb in _READ_NO_IMAGES else folder, *times, *calls)


def demo(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as caches:
        run = bench.current.command("demo", caches=Path(caches))
    print_heading("Verb", "Command, cold", "Peak memory")
    print_row("`demo`", f"{run.seconds:.0f} s", f"{run.peak_mib:,.0f} MiB")
