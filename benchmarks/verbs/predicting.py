"""`predict` beside what people write in its place."""

import csv
from functools import partial

import unshift
from benchmarks.verbs.bench import Bench, print_contest, print_contest_heading, print_heading, print_row
from benchmarks.verbs.inputs import PHOTO, TWELVE_MEGAPIXELS, Folder
from benchmarks.verbs.processes import rival, side_by_side


def one_image(bench: Bench) -> None:
    unshift.load(bench.model)  # the script runs offline
    image = next(Folder(2, PHOTO, 2).path(bench.scratch).rglob("*.jpg"))
    runs = {"script": partial(rival, "timm_script", bench.model, image)}
    for name, calibration in {"plain": None, "calibrated": "ready"}.items():
        flags = "--model", bench.model, "--calibration", calibration or "none", "--device", "cpu"
        runs[f"{name}, command"] = partial(bench.current.command, "predict", image, *flags)
        call = f"unshift.predict(unshift.load({bench.model!r}, calibration={calibration!r}), {str(image)!r})"
        runs[f"{name}, Python"] = partial(bench.calls, call)
    runs["calibrated, Python"]()  # compiles the kernels
    timed = side_by_side(runs, bench.rounds or 5)
    script = timed.pop("script")
    _require_same_answers(timed["plain, command"].stdout, script.stdout.split())
    print_contest_heading()
    for name, run in timed.items():
        share = f"{run.seconds / script.seconds:.2f}x its time"
        print_contest(f"`predict` on one image, {name}", "A ten-line timm script", script, run, share)


def large_photos(bench: Bench) -> None:
    unshift.load(bench.model)
    folder = Folder(32 * bench.count(4, least=1), TWELVE_MEGAPIXELS, 2)  # both workers get as many batches
    path = folder.path(bench.scratch)
    flags = "--model", bench.model, "--calibration", "none", "--device", "cpu"
    calls = f"model = unshift.load({bench.model!r})", f"unshift.predict(model, {str(path)!r})"
    runs = {
        "loader": partial(rival, "data_loader", bench.model, path),
        "command": partial(bench.current.command, "predict", path, *flags),
        "Python": partial(bench.calls, *calls),
    }
    loader, command, python = side_by_side(runs, bench.rounds or 3).values()
    _require_same_answers(command.stdout, loader.stdout.split()[:-1])
    job, against = f"`predict` on {folder.count} 12-megapixel JPEGs", "A DataLoader with two workers"
    print_contest_heading()
    print_contest(f"{job}, command", against, loader, command, "The same answers")
    after = f"{loader.own_seconds / python.own_seconds:.2f}x as fast after start-up"
    print_contest(f"{job}, Python", against, loader, python, after)


def decoding(bench: Bench) -> None:
    folder = Folder(bench.count(512), PHOTO, 2)
    path = str(folder.path(bench.scratch))
    prepare = (
        f"import torch; model = unshift.load({bench.model!r}, calibration='ready'); "
        f"batches = model.preprocess({path!r}).split(16); model(batches[0])"
    )
    alone = "with torch.inference_mode(): [model(batch) for batch in batches]"
    whole = f"unshift.write_predictions(model, {path!r}, f'{{index}}.csv', force=True)"
    seconds = [*map(float, bench.calls(prepare, *[alone, whole] * (bench.rounds or 2)).stdout.split())]
    on_tensors, from_files = (folder.count / min(seconds[first::2]) for first in (1, 2))
    print_heading("Corrected model", "Images a second, on tensors", "From 500x375 JPEGs to the CSV", "Share")
    print_row(bench.model, f"{on_tensors:.1f}", f"{from_files:.1f}", f"{from_files / on_tensors:.0%}")


def _require_same_answers(table: str, answers: list[str]) -> None:
    for row, (index, confidence) in zip(csv.DictReader(table.splitlines()), csv.reader(answers), strict=True):
        if row["class_index"] != index or abs(float(row["confidence"]) - float(confidence)) > 1.5e-4:
            raise SystemExit(f"The rival answers {index} with {confidence}, and unshift {row}.")
