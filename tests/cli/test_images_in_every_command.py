"""People's image files and label tables, through every command that reads them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file

from tests.cli.helpers import refusal, succeed
from tests.cli.tiny import MODEL, PREPROCESSING, rows
from tests.data.pictures import FORMS, picture, png_claiming, save_forms
from unshift.data.images import read_image

CLASSES = {"2": 0, "3": 100}  # the model's outputs 2 and 3, and the seed of each one's pictures
BAD_FILES = ("half.jpg", "huge.png")
TINY = (*MODEL, *PREPROCESSING)


def tensors(path):
    return {name: tensor.tolist() for name, tensor in load_file(path).items()}


def calibrate(folder, output, *_):
    return succeed("calibrate", folder, *TINY, "--batch-size", 1, "-o", output), tensors(output)


def predict(folder, _, calibrated):
    result = succeed("predict", folder, *calibrated, "--batch-size", 1)
    return result, [row | {"file": Path(row["file"]).parent} for row in rows(result.stdout)]


def evaluate(folder, _, calibrated, *labels):
    result = succeed("evaluate", folder, *calibrated, *labels, "--method", "npc", "--corruption", "none", "--json")
    return result, json.loads(result.stdout)["clean"]


def corrupt(folder, output, *_):
    result = succeed("corrupt", folder, "-o", output, "--corruption", "contrast", "--severity", 1)
    return result, sorted(read_image(path).tobytes() for path in output.rglob("*.[pP][nN][gG]"))


def train(folder, output, _, *labels):
    return succeed("train", folder, *labels, "--model", "lenet", "--epochs", 1, "-o", output), tensors(output)


def adapt(folder, output, _, *labels):
    steps = ("--epochs", 1, "--steps", 1, "--refine-steps", 1)
    return succeed("adapt", folder, folder, *labels, *steps, "-o", output), tensors(output)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The same pictures twice: in every form amid clutter and bad files, and as plain PNGs."""
    odd, plain = tmp_path_factory.mktemp("odd"), tmp_path_factory.mktemp("plain")
    for name, seed in CLASSES.items():
        save_forms(odd / name, plain / name, seed)
        for folder in (odd, plain):
            Image.new("RGB", (48, 40)).save(folder / name / "zz-blank.png")
    (odd / "0").mkdir()
    shutil.copytree(plain / "2", odd / ".ipynb_checkpoints")
    for clutter in (".DS_Store", "2/Thumbs.db", "2/._grey.png"):
        (odd / clutter).write_bytes(b"\0\1")
    picture().save(odd / "3/half.jpg")
    (odd / "3/half.jpg").write_bytes((odd / "3/half.jpg").read_bytes()[:-200])
    (odd / "3/huge.png").write_bytes(png_claiming(20_000, 20_000))
    return odd, plain


@pytest.mark.parametrize("command", [calibrate, predict, evaluate, corrupt, train, adapt])
def test_files_as_people_have_them_give_the_plain_files_result(command, folders, calibrated, tmp_path):
    (odd_run, odd), (_, plain) = (command(folder, tmp_path / folder.name, calibrated) for folder in folders)
    assert odd
    assert odd == plain
    assert [odd_run.stderr.count(name) for name in BAD_FILES] == [1, 1]
    assert "limit of 120,000,000 pixels" in odd_run.stderr
    assert "Skipped 2 unreadable files." in odd_run.stderr


@pytest.mark.parametrize("command", [evaluate, train, adapt])
def test_a_spreadsheets_labels_give_the_class_folders_result(command, folders, calibrated, tmp_path):
    plain = folders[1]
    lines = [f"{path.parent.name}\\{path.name};{path.parent.name},0" for path in plain.glob("*/*")]
    (tmp_path / "labels.csv").write_text("\r\n".join(["My labels;", ";", "File;Class", *lines]), encoding="utf-8-sig")
    from_table = command(plain, tmp_path / "a", calibrated, "--labels", tmp_path / "labels.csv")[1]
    assert from_table == command(plain, tmp_path / "b", calibrated)[1]


def test_evaluate_scores_folders_by_the_models_classes(folders, calibrated):
    table = predict(folders[1], None, calibrated)[1]
    right = [row["file"].name == row["class_index"] for row in table]
    assert len(right) == 2 * (len(FORMS) + 1)
    assert any(right)
    assert evaluate(folders[0], None, calibrated)[1]["scores"]["npc"]["top1"] == pytest.approx(100 * np.mean(right))


@pytest.mark.parametrize("files", [(), ("2/bad.png", "3/bad.png")], ids=["empty", "all unreadable"])
@pytest.mark.parametrize("name", ["calibrate", "predict", "evaluate", "corrupt", "train", "adapt"])
def test_a_folder_without_a_readable_image_is_refused(name, files, calibrated, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for file in files:
        (folder / file).parent.mkdir()
        (folder / file).touch()
    arguments = {"calibrate": TINY, "predict": calibrated, "evaluate": calibrated, "adapt": (folder,)}.get(name, ())
    assert "image" in refusal(name, folder, *arguments, "-o", tmp_path / "out.json").replace(str(tmp_path), "")
    assert not (tmp_path / "out.json").exists()
