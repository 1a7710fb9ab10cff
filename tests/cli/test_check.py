import csv
import json
import shlex
from pathlib import Path

import pytest

import unshift
from tests.cli.helpers import refusal, run, succeed
from tests.drift.scenes import CLASSES, FLAGS, LABELS, model, noisy, save, scenes

MODEL = (*FLAGS, "--classes", ",".join(CLASSES), "--teacher", "none")


@pytest.fixture(autouse=True)
def _folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(Path("train"), scenes(LABELS[:60], seed=0))
    save(Path("it's new"), noisy(scenes()[:40]))


def checked(*arguments):
    return json.loads(succeed("check", *arguments, *MODEL, "--json").stdout)


def paste(command, *more):
    program, *arguments = shlex.split(command)
    assert program == "unshift"
    return succeed(*arguments, *more)


def test_a_scheduled_job_needs_only_the_saved_reference():
    succeed("check", *MODEL, "--reference", "train", "--save-reference", "reference.safetensors")
    Path("train").rename("gone")
    save(Path("same"), scenes()[:40])
    job = (*MODEL, "--reference", "reference.safetensors")
    assert succeed("check", "same", *job, "--fail-on-drift").stdout.startswith("No drift")
    assert succeed("check", "it's new", *job).stdout.startswith("Drift: against train")

    failed = run("check", "it's new", *job, "--fail-on-drift", "--json", "-o", "check.html")
    assert (failed.exit_code, json.loads(failed.stdout)["drifted"]) == (3, True)
    assert "<title>Check of" in Path("check.html").read_text()
    for name in ("check.html", "check.json", "check.json"):
        succeed("check", "same", *job, "-o", name)
    assert json.loads(Path("check.json").read_text())["drifted"] is False


def test_the_commands_for_a_noisy_camera_run_as_pasted(monkeypatch):
    monkeypatch.setattr("unshift.drift.findings.correction_helps", lambda *_: True)
    Path("predictions.csv").write_text("mine")
    calibrate, predict = checked("it's new", "--reference", "train")["next_step"]["commands"]
    paste(calibrate, "--steps", "1", "--shifts", "speckle_noise")
    paste(predict)
    assert len(Path("predictions-2.csv").read_text().splitlines()) == 41


def test_from_the_first_check_through_a_partly_filled_table_to_adapt():
    names = [f"={place}, é.png" if place % 2 else f"-day/{place}.png" for place in range(60)]
    truths = {name: CLASSES[(label + 1) % 4] for name, label in zip(names, LABELS, strict=False)}
    folder = save(Path("this week"), scenes()[:60], names)

    def fill(table, count):
        header, *rows = csv.reader(Path(table).read_text(encoding="utf-8-sig").splitlines())
        assert all(file[0] not in "=-" and (folder / file).exists() for file, _ in rows)
        rows = [[file, truths[file.removeprefix("./")]] for file, _ in rows[:count]] + rows[count:]
        with open(table, "w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows([header, *rows])

    (ask,) = checked(folder)["next_step"]["commands"]
    (again,) = json.loads(paste(ask, "--json").stdout)["next_step"]["commands"]
    fill("to-label.csv", 12)
    assert "0 of 12 labelled images right" in paste(again).stdout
    assert "would replace" in refusal("check", folder, *MODEL, "--to-label", 5, "--to-label-file", "to-label.csv")

    paste(again, "--to-label", 10)
    fill("to-label-2.csv", 8)
    found = checked(folder, "--labels", "to-label-2.csv")
    assert (found["images"]["labelled"], found["next_step"]["kind"]) == (20, "adapt")
    assert "your 20 labels" in paste(*found["next_step"]["commands"], "--target-epochs", 1).stdout


@pytest.mark.parametrize("folder", ["../clients/acme/scans", "./../clients/acme/scans/"])
def test_a_path_that_leads_out_of_the_current_folder_is_cut(folder, monkeypatch):
    save(Path("clients/acme/scans"), noisy(scenes()[:40]))
    monkeypatch.chdir("train")
    for name in ("../check.html", "../check.json"):
        succeed("check", folder, *MODEL, "--reference", "../clients/../train", "-o", name)
        assert "check scans " in Path(name).read_text()
        assert "clients" not in Path(name).read_text()


def test_a_dead_camera_and_too_little_evidence_both_fail_the_job():
    save(Path("dead"), 0 * scenes()[:30])
    save(Path("clips"), [each + step for each in scenes()[:3].astype(float) for step in range(10)])
    codes = [
        run("check", each, *MODEL, "--reference", "train", "--fail-on-drift").exit_code for each in ("dead", "clips")
    ]
    assert codes == [3, 4]


def test_of_several_folders_the_drifted_one_is_named_and_can_be_checked_alone():
    save(Path("clients/acme/north"), scenes()[40:80])
    save(Path("clients/acme/south"), scenes()[80:])
    save(Path("clients/bolt/east"), 255 - scenes()[:40])
    folders = ["clients/acme/north", "clients/acme/south", "clients/bolt/east"]
    found = checked(*folders, "--reference", "train", "--history", "history.jsonl", "--date", "2025-03-01")
    assert {name: each["since"] for name, each in found["groups"].items()} == {
        "north": None,
        "south": None,
        "east": "2025-03-01",
    }
    assert "inverted" in paste(*found["next_step"]["commands"]).stdout


def test_a_check_needs_no_model():
    succeed("check", "--reference", "train", "--teacher", "none", "--save-reference", "pixels.safetensors")
    job = ("--reference", "pixels.safetensors", "--teacher", "none")
    assert "darker" in succeed("check", save(Path("night"), scenes()[:30] / 2), *job).stdout
    assert "needs a reference" in refusal("check", "train", "--teacher", "none")
    assert run("check", "train", *job, "--size", 24).exit_code == 2


def test_only_the_terminal_gets_absolute_paths(tmp_path, monkeypatch):
    monkeypatch.chdir("train")
    result = succeed("check", tmp_path / "it's new", *MODEL, "--reference", tmp_path / "train", "-o", "../check.html")
    assert str(tmp_path) in result.stdout
    assert str(tmp_path) not in (tmp_path / "check.html").read_text()


def test_an_output_of_another_kind_is_refused_before_the_work():
    Path("mine.html").write_text("<p>mine")
    assert "would replace" in refusal("check", "missing", *MODEL, "-o", "mine.html")
    assert "--save-reference" in refusal("check", "missing", *MODEL, "-o", "reference.safetensors")


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["train", "--fail-on-drift"],
        ["train", "--date", "2025-03-01"],
        ["train", "--save-reference", "a"],
        ["train", "--to-label-file", "a"],
        ["train", "--reference", "train", "--save-reference", "a", "-o", "a"],
    ],
)
def test_a_flag_that_could_do_nothing_is_refused(arguments):
    assert run("check", *arguments, *MODEL).exit_code == 2


@pytest.mark.parametrize("subfolders", [CLASSES, ["monday", "tuesday"]])
def test_the_command_to_adapt_passes_the_reference_as_the_source(subfolders):
    save(
        Path("old"),
        scenes(LABELS[:60], seed=0),
        [f"{subfolders[row % len(subfolders)]}/{row}.png" for row in range(60)],
    )
    Path("few.csv").write_text(
        "file,label\n" + "".join(f"{row:03}.png,{CLASSES[(row + 1) % 4]}\n" for row in range(24))
    )
    save(Path("new"), scenes()[:60])
    (command,) = checked("new", "--reference", "old", "--labels", "few.csv", "--trust-names")["next_step"]["commands"]
    assert command.startswith("unshift adapt old new")
    assert "--trust-names" in command
    assert json.loads(paste(command, "--target-epochs", 1, "--json").stdout)["source_accuracy"]["before"] > 0.9


def test_the_command_to_adapt_adds_the_classes_that_were_added_on_the_page():
    rows = (f"{row:03}.png,{[*CLASSES[1:], 'violet'][row % 4]},chosen\n" for row in range(24))
    Path("few.csv").write_text("file,label,asked\n" + "".join(rows))
    save(Path("new"), scenes()[:60])
    (command,) = checked("new", "--labels", "few.csv")["next_step"]["commands"]
    assert json.loads(paste(command, "--target-epochs", 1, "--json").stdout)["added_classes"] == ["violet"]
    assert "add_classes=True" in str(unshift.check(model(), "new", labels="few.csv", teacher=None))
