"""People's image files and label tables, through every command that reads them."""

import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn

from tests.cli.helpers import refusal, run, succeed
from tests.cli.tiny import MODEL, PREPROCESSING, rows
from tests.data.pictures import FORMS, deepened, picture, png_claiming, save_deep, save_forms, save_pictures
from tests.data.scans import save_dicom
from unshift.data.images import read_image

CLASSES = {"2": 0, "3": 100}  # the model's outputs 2 and 3, and the seed of each one's pictures
BAD_FILES = ("half.jpg", "huge.png", "stack.tif")
TEXT_ORDER = sorted(map(str, range(12)))
TINY = (*MODEL, *PREPROCESSING)


@pytest.fixture(autouse=True)
def _without_adapts_report(monkeypatch):
    """Its figures take longer than the rest of a test. test_adapt.py has them."""
    monkeypatch.setattr("unshift.adaptation.report.write_report", lambda *_: None)


def tensors(path):
    return {name: tensor.tolist() for name, tensor in load_file(path).items()}


def calibrate(folder, output, _, *flags, run=succeed):
    result = run("calibrate", folder, *TINY, *flags, "--batch-size", 1, "-o", output)
    return result, output.exists() and tensors(output)


def predict(folder, _, calibrated, *flags, run=succeed):
    result = run("predict", folder, *calibrated, *flags, "--batch-size", 1)
    return result, [row | {"file": Path(row["file"]).parent} for row in rows(result.stdout)]


def evaluate(folder, _, calibrated, *flags, run=succeed):
    result = run("evaluate", folder, *calibrated, *flags, "--method", "npc", "--corruption", "none", "--json")
    return result, result.stdout and json.loads(result.stdout)["clean"]


def corrupt(folder, output, _, *flags, run=succeed):
    result = run("corrupt", folder, *flags, "-o", output, "--corruption", "contrast", "--severity", 1)
    return result, sorted(read_image(path).tobytes() for path in output.rglob("*.[pP][nN][gG]"))


def train(folder, output, _, *flags, run=succeed):
    result = run("train", folder, *flags, "--model", "lenet", "--epochs", 1, "-o", output)
    return result, output.exists() and tensors(output)


def adapt(folder, output, _, *flags, run=succeed):
    result = run("adapt", folder, folder, *flags, "--epochs", 1, "--steps", 1, "--refine-steps", 1, "-o", output)
    return result, output.exists() and tensors(output)


EVERY_COMMAND = [calibrate, predict, evaluate, corrupt, train, adapt]
WITH_LABELS = [evaluate, train, adapt]


def error_of(command, folder, output, calibrated, *flags):
    result, _ = command(folder, output, calibrated, *flags, run=run)
    assert result.exit_code == 1, result.output
    assert not output.is_file()
    return result.stderr.splitlines()[-1]


def two_classes(folder, count=20):
    return save_pictures(folder, [f"{name}/{place:02}.png" for name in CLASSES for place in range(count)])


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
    picture().save(odd / "3/stack.tif", save_all=True, append_images=[picture(1)])
    return odd, plain


@pytest.mark.parametrize("command", EVERY_COMMAND)
def test_files_as_people_have_them_give_the_plain_files_result(command, folders, calibrated, tmp_path):
    (odd_run, odd), (_, plain) = (command(folder, tmp_path / folder.name, calibrated) for folder in folders)
    assert odd
    assert odd == plain
    assert [odd_run.stderr.count(name) for name in BAD_FILES] == [1, 1, 1]
    assert "stack of 2 pages" in odd_run.stderr
    assert "limit of 120,000,000 pixels" in odd_run.stderr
    assert "Skipped 3 unreadable files." in odd_run.stderr


@pytest.mark.parametrize("command", WITH_LABELS)
def test_a_spreadsheets_labels_give_the_class_folders_result(command, folders, calibrated, tmp_path):
    plain = folders[1]
    lines = [f"{path.parent.name}\\{path.name};{path.parent.name},0" for path in plain.glob("*/*")]
    (tmp_path / "labels.csv").write_text("\r\n".join(["My labels;", ";", "File;Class", *lines]), encoding="utf-8-sig")
    from_table = command(plain, tmp_path / "a", calibrated, "--labels", tmp_path / "labels.csv")[1]
    assert from_table == command(plain, tmp_path / "b", calibrated)[1]


@pytest.mark.parametrize("command", EVERY_COMMAND)
def test_twelve_bit_copies_stop_for_their_range_and_then_give_the_eight_bit_result(command, calibrated, tmp_path):
    plain, deep = two_classes(tmp_path / "plain"), tmp_path / "deep"
    for path in plain.glob("*/*"):
        save_deep(deep / path.relative_to(plain), deepened(read_image(path)))
    assert "--pixel-max" in error_of(command, deep, tmp_path / "a", calibrated)
    expected = command(plain, tmp_path / "b", calibrated)[1]
    assert command(deep, tmp_path / "c", calibrated, "--pixel-max", 4095)[1] == expected


@pytest.mark.parametrize("command", EVERY_COMMAND)
def test_a_folder_that_mixes_ranges_is_refused(command, calibrated, tmp_path):
    for name, place in product(CLASSES, range(20)):
        save_deep(tmp_path / f"deep/{name}/{place}.png", deepened(picture(place), 4095 if place % 10 else 65535))
    assert "mix ranges" in error_of(command, tmp_path / "deep", tmp_path / "out", calibrated)


@pytest.mark.parametrize("command", EVERY_COMMAND)
def test_scans_give_their_pictures_result_and_other_files_are_counted(command, calibrated, tmp_path):
    plain, scans = two_classes(tmp_path / "plain"), tmp_path / "scans"
    for path in plain.glob("*/*"):
        save_dicom(scans / path.relative_to(plain).with_suffix(""), read_image(path), "RGB", 8)
    (scans / "2/volume.nii").touch()
    result, found = command(scans, tmp_path / "a", calibrated)
    assert "passed over 1 file" in result.stderr
    assert found == command(plain, tmp_path / "b", calibrated)[1]


@pytest.mark.parametrize("names", ["-,NA", "a,A"])
@pytest.mark.parametrize("name", ["evaluate", "check", "adapt"])
def test_the_models_own_class_names_win(name, names, tmp_path):
    photos = save_pictures(tmp_path / "photos", [f"{place}.png" for place in range(24)])
    flags = {
        "evaluate": ("--corruption", "none", "--method", "plain", "--labels"),
        "check": ("--teacher", "none", "--labels"),
        "adapt": ("--teacher", "none", "--method", "plain", "-o", tmp_path / "out", "--target-labels"),
    }[name]

    def result(classes):
        lines = [f"{place}.png,{classes.split(',')[place % 3 == 0]}" for place in range(24)]
        (tmp_path / "t.csv").write_text("\n".join(["file,label", *lines]))
        found = succeed(name, photos, *TINY, f"--classes={classes},y,z", *flags, tmp_path / "t.csv", "--json")
        return json.loads(found.stdout)[{"evaluate": "clean", "check": "accuracy", "adapt": "expected_accuracy"}[name]]

    assert result(names) == result("w,x") is not None


def test_the_range_is_stored_with_a_calibration_and_leaves_eight_bit_files_alone(tmp_path):
    plain, deep = two_classes(tmp_path / "plain"), tmp_path / "deep"
    for path in plain.glob("*/*"):
        save_deep(deep / path.relative_to(plain), deepened(read_image(path)))
    calibrate(deep, tmp_path / "deep.safetensors", None, "--pixel-max", 4095)
    calibrated = (*MODEL, "--calibration", tmp_path / "deep.safetensors")
    assert predict(deep, None, calibrated)[1] == predict(plain, None, calibrated)[1]


@pytest.mark.parametrize("command", WITH_LABELS)
def test_columns_can_be_named_and_a_missing_label_is_no_class(command, calibrated, tmp_path):
    photos = two_classes(tmp_path / "photos", 8)
    lines = [f"{path.parent.name}/{path.name},2/00.png,{path.parent.name},é" for path in photos.glob("*/*")]
    save_pictures(photos, ["3/unknown.png"])
    (table := tmp_path / "t.csv").write_text("\n".join(["a,b,dx,site", *lines, "3/unknown.png,,NA,"]), "cp1252")
    assert "--file-column" in error_of(command, photos, tmp_path / "a", calibrated, "--labels", table)
    columns = ("--file-column", "a", "--label-column", "dx")
    result, named = command(photos, tmp_path / "b", calibrated, "--labels", table, *columns)
    assert "Left out 1 of 17" in result.stderr
    table.write_text("\n".join(["file,b,label,site", *lines]), "utf-16")
    assert named == command(photos, tmp_path / "c", calibrated, "--labels", table)[1]


@pytest.mark.parametrize("command", WITH_LABELS)
def test_splits_and_wrapping_folders_are_not_classes(command, calibrated, tmp_path):
    train_folder = two_classes(tmp_path / "pets/train", 8)
    assert (
        command(tmp_path / "pets", tmp_path / "a", calibrated)[1]
        == command(train_folder, tmp_path / "b", calibrated)[1]
    )
    two_classes(tmp_path / "pets/test", 2)
    assert "such as pets/train" in error_of(command, tmp_path / "pets", tmp_path / "c", calibrated)


def test_predict_reads_a_root_of_splits_and_needs_no_class_folder_to_be_readable(calibrated, tmp_path):
    for split in ("train", "test"):
        two_classes(tmp_path / split, 2)
    assert len(predict(tmp_path, None, calibrated)[1]) == 8
    for path in tmp_path.glob("train/3/*"):
        path.write_bytes(b"")
    assert len(predict(tmp_path / "train", None, calibrated)[1]) == 2


@pytest.mark.parametrize("command", EVERY_COMMAND)
def test_a_folder_that_is_mostly_unreadable_is_refused(command, calibrated, tmp_path):
    photos = two_classes(tmp_path / "photos")
    for name, place in product(CLASSES, range(21)):
        (photos / name / f"bad-{place}.png").touch()
    assert "42 of 82" in error_of(command, photos, tmp_path / "out", calibrated)


@pytest.mark.parametrize("command", WITH_LABELS)
def test_a_class_without_a_readable_image_is_refused(command, calibrated, tmp_path):
    (two_classes(tmp_path / "photos", 8) / "1").mkdir()
    (tmp_path / "photos/1/bad.png").touch()
    assert "class '1'" in error_of(command, tmp_path / "photos", tmp_path / "out", calibrated)


def build_ruler():
    """A perfect model for twelve greys, trained in ImageFolder's order: 0, 1, 10, 11, 2 and so on."""
    greys = torch.tensor([(20 * int(name) / 255 - 0.5) / 0.25 for name in TEXT_ORDER])
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(3, 3, 1), nn.Flatten(), nn.Linear(3, 12))
    model[1].load_state_dict({"weight": torch.eye(3)[..., None, None], "bias": torch.zeros(3)})
    model[3].load_state_dict({"weight": 2 * greys[:, None].repeat(1, 3), "bias": -3 * greys**2})
    return model


@pytest.mark.parametrize("name", ["evaluate", "adapt"])
def test_classes_in_image_folders_order_are_refused_with_that_order(name, tmp_path):
    for number, place in product(range(12), range(3)):
        (tmp_path / f"greys/{number}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (16 + place, 16), 20 * number).save(tmp_path / f"greys/{number}/{place}.png")
    flags = {"evaluate": ("--corruption", "none"), "adapt": (tmp_path / "greys", "--steps", 1, "-o", tmp_path / "out")}
    arguments = (name, tmp_path / "greys", *flags[name], "--model", f"{__name__}:build_ruler", *PREPROCESSING)
    assert ",".join(TEXT_ORDER) in refusal(*arguments)
    if name == "evaluate":
        result = succeed(*arguments, "--classes", ",".join(TEXT_ORDER), "--json")
        assert {score["top1"] for score in json.loads(result.stdout)["clean"]["scores"].values()} == {100}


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
