import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from typer.testing import CliRunner

import unshift
from tests.cli.helpers import refusal, run, succeed
from tests.cli.tiny import MODEL, PREPROCESSING, ROOT, build, rows
from tests.data.pictures import save_pictures
from tests.npc.helpers import Net
from unshift.cli.main import app
from unshift.data.folder import open_folder
from unshift.data.loading import load_batches
from unshift.data.preprocessing import Preprocessing
from unshift.models.lenet import LeNet
from unshift.models.model import Model


def column(table, name):
    return [float(row[name]) for row in table]


@pytest.mark.parametrize("strength", [None, 0.0, 0.5])
def test_rows_are_the_librarys_results(strength, clean_pictures, calibrated, tiny_calibration):
    flag = ("--force",) if strength is None else ("--strength", strength)
    table = rows(succeed("predict", clean_pictures, *calibrated, *flag, "--device", "cpu").stdout)

    calibration = unshift.Calibration.load(tiny_calibration)
    robust = unshift.NPC(build(), calibration, strength=strength)
    (batch,) = load_batches(open_folder(clean_pictures), calibration.preprocessing, 200)
    confidences, classes = robust(batch.inputs).softmax(1).max(1)
    assert list(table[0]) == ["file", "class_index", "label", "confidence", "shift_score"]
    assert [row["file"] for row in table] == sorted(os.listdir(clean_pictures))
    assert column(table, "class_index") == classes.tolist()
    assert column(table, "confidence") == pytest.approx(confidences.tolist(), abs=2e-4)
    assert column(table, "shift_score") == pytest.approx(robust.shift_score(batch.inputs).tolist(), abs=1e-3)


def test_the_closing_line_counts_images_unlike_the_calibration(clean_pictures, calibrated, tmp_path):
    for shade in ("black", "white"):
        Image.new("RGB", (30, 30), shade).save(tmp_path / f"{shade}.png")
    result = succeed("predict", tmp_path, *calibrated)
    assert "2 (100%) look unlike" in result.stderr.splitlines()[-1]
    assert torch.tensor(column(rows(result.stdout), "confidence")).isfinite().all()

    summary = json.loads(succeed("predict", clean_pictures, *calibrated, "--json").stdout)
    assert summary["images"] == len(summary["predictions"]) == 101
    assert summary["shifted"] < 20


def test_a_file_holds_what_stdout_would(clean_pictures, calibrated, tmp_path):
    assert succeed("predict", clean_pictures, *calibrated, "-o", tmp_path / "out.csv").stdout == ""
    assert (tmp_path / "out.csv").read_text() == succeed("predict", clean_pictures, *calibrated).stdout


def test_rows_are_added_by_content_and_a_users_column_stops_a_rerun(calibrated, tmp_path):
    names, output = ["a.png", "b.png"], tmp_path / "out.csv"
    succeed("predict", save_pictures(tmp_path / "monday", names), *calibrated, "-o", output)
    arguments = ("predict", save_pictures(tmp_path / "tuesday", names[::-1]), *calibrated, "-o", output)
    assert "2 reuse an earlier row's file name" in succeed(*arguments, "--append").stderr
    assert column(rows(output.read_text()), "shift_score")[:2] == column(rows(output.read_text()), "shift_score")[:1:-1]
    output.write_text(output.read_text().replace("\n", ",seen\n"))
    assert "column 'seen' was added" in refusal(*arguments)


def test_names_stay_text(tmp_path):
    names = ["=1+1.png", "@a.png", '<script>,"x".png', "line\nbreak.png", "return\r=1.png", os.fsdecode(b"\xff.png")]
    photos = save_pictures(tmp_path / "photos", names)
    (photos / "[bold]\x1b[2J.png").write_text("not an image")
    grey = Preprocessing(size=(28, 28), mean=(0,), std=(1,))
    Model("lenet", LeNet(classes=2), grey, ["=A1", "=A2"]).save(tmp_path / "m.safetensors")

    result = succeed("predict", photos, "--model", tmp_path / "m.safetensors", "-o", tmp_path / "out.csv")
    table = rows((tmp_path / "out.csv").read_bytes().decode())
    assert {row["file"] for row in table} == {"./=1+1.png", "./@a.png", *names[2:4], "return\\r=1.png", "\\udcff.png"}
    assert {(row["label"], row["shift_score"]) for row in table} <= {("'=A1", ""), ("'=A2", "")}
    assert "[bold]\\x1b[2J.png" in result.stderr
    assert "without correction" in result.stderr


def test_files_a_list_and_stdin_name_the_images(clean_pictures, calibrated, tmp_path):
    paths = [str(clean_pictures / name) for name in ("007.png", "002.png")]
    (tmp_path / "list.txt").write_text("\n".join(paths))
    piped = CliRunner().invoke(app, ["predict", "-", *map(str, calibrated)], input="\n".join(paths))
    for result in (
        succeed("predict", *paths, *calibrated),
        succeed("predict", tmp_path / "list.txt", *calibrated),
        piped,
    ):
        assert [row["file"] for row in rows(result.stdout)] == paths


def test_the_options_for_pipelines(clean_pictures, calibrated):
    options = ("--classes", "a,b,c,d", "--top-k", 2, "--probabilities", "--unsure-below", 1, "--format", "jsonl")
    row = json.loads(succeed("predict", clean_pictures, *calibrated, *options, "-o", "-").stdout.splitlines()[0])
    assert row["unsure"]
    assert row[f"p_{row['label']}"] == row["confidence"] > row["confidence_2"]


def test_class_names_travel_with_the_calibration(clean_pictures, tmp_path):
    succeed("calibrate", clean_pictures, *MODEL, *PREPROCESSING, "--classes", "a,b,c,d", "-o", tmp_path / "named")
    table = rows(succeed("predict", clean_pictures, *MODEL, "--calibration", tmp_path / "named").stdout)
    assert all(row["label"] == "abcd"[int(row["class_index"])] for row in table)


def test_at_another_size_there_is_no_shift_score_and_both_sizes_are_named(clean_pictures, tmp_path):
    model = ("--model", "tests.npc.helpers:Net", "--weights", tmp_path / "net.safetensors")
    save_file(Net().state_dict(), model[-1])
    succeed("calibrate", clean_pictures, *model, *PREPROCESSING, "-o", tmp_path / "small")
    result = succeed("predict", clean_pictures, *model, "--calibration", tmp_path / "small", "--size", 32)
    assert {row["shift_score"] for row in rows(result.stdout)} == {""}
    assert re.search("16x16.*32x32", result.stderr.splitlines()[-1])


def test_one_image_waits_for_no_slow_library_and_its_row_is_utf_8_whatever_the_locale(calibrated, tmp_path):
    photos = save_pictures(tmp_path, ["猫.png"])
    command = [sys.executable, "-m", "unshift", "predict", photos, *calibrated, "--force"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPROFILEIMPORTTIME": "1"}
    result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True)
    (row,) = rows(result.stdout.decode())
    (by_kernel,) = unshift.predict(unshift.load(build(), calibration=calibrated[-1]), photos, force=True)
    assert (row["file"], float(row["confidence"])) == ("猫.png", pytest.approx(by_kernel["confidence"], abs=1e-4))
    imported = {line.rpartition(b"|")[2].strip().decode("cp1252") for line in result.stderr.splitlines()}
    assert "torch" in imported
    assert not imported & {"torch._dynamo", "torchvision", "timm", "transformers", "numba", "scipy", "matplotlib"}


def test_a_model_without_a_calibration_runs_plain_and_says_so(clean_pictures, calibrated):
    result = succeed("predict", clean_pictures, *MODEL, *PREPROCESSING)
    assert "without correction: there is no calibration" in result.stderr.splitlines()[-1]
    bare = rows(result.stdout)
    at_zero = rows(succeed("predict", clean_pictures, *calibrated, "--strength", 0).stdout)
    assert column(bare, "confidence") == pytest.approx(column(at_zero, "confidence"), abs=2e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--model", "torchvision:resnet"), "Unknown"),
        (("--model", "tests.npc.helpers:Net"), "calibration"),
        (("--calibration", "absent"), "no calibration file"),
        (("--calibration", Path(__file__)), "damaged"),
        (("--device", "cuda:99"), "cuda"),
        (("--strength", "nan"), "strength"),
    ],
)
def test_refusals(arguments, cause, clean_pictures, calibrated):
    flags = dict(zip(calibrated[::2], calibrated[1::2], strict=True)) | dict([arguments])
    assert cause in refusal("predict", clean_pictures, *(word for pair in flags.items() for word in pair))


@pytest.mark.parametrize("arguments", [("--size", "big"), ("--mean", "a,b"), ("--batch-size", 0)])
def test_a_value_that_does_not_parse_is_a_usage_error(arguments, clean_pictures, calibrated):
    result = run("predict", clean_pictures, *calibrated, *arguments)
    assert result.exit_code == 2
    assert arguments[0] in result.stderr.splitlines()[-1]
