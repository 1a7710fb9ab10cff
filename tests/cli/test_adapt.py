import json
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from safetensors.torch import save_file

from tests.adaptation import blobs
from tests.adaptation.shapes import LABELS, SOURCE, TARGET
from tests.cli.helpers import refusal, run, succeed
from tests.cli.tiny import MODEL, PREPROCESSING, ROOT, rows
from unshift.adaptation import report
from unshift.adaptation.adda.adversarial import AdversarialStage
from unshift.adaptation.source import needs_new_head
from unshift.data.labels import imagenet_classes
from unshift.data.sources import open_images
from unshift.models.weights import read_weights

CLASSES = ["<img src=x>", "$pillar$", "ring", "slash"]
SHORT = ("--steps", 4, "--refine-steps", 6, "--batch-size", 8)


def save(folder, images, mode, side, labelled=True):
    for place, (image, label) in enumerate(zip(images, LABELS, strict=False)):
        path = folder / (CLASSES[label] if labelled else "") / f"{place:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * image[0]).byte().numpy()).convert(mode).resize((side, side)).save(path)
    return folder


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A small grey source, and a larger colour target with one broken file."""
    root = tmp_path_factory.mktemp("domains")
    source, target = save(root / "source", SOURCE[:64], "L", 12), save(root / "target", TARGET[:64], "RGB", 40, False)
    (target / "broken.png").write_bytes(b"not a picture")
    return source, target, save(root / "test", TARGET[64:104], "RGB", 40)


@pytest.fixture(scope="module")
def adapted(folders, tmp_path_factory):
    source, target, test = folders
    output = tmp_path_factory.mktemp("adapted") / "lenet.safetensors"
    short = ("--epochs", 20, "--steps", 6, "--refine-steps", 48, "--batch-size", 16)
    return output, json.loads(succeed("adapt", source, target, "--test", test, *short, "--json", "-o", output).stdout)


def test_a_lenet_is_trained_and_adapted_across_sizes_and_colour(adapted):
    output, summary = adapted
    assert summary["accuracy"]["adapted"] >= max(0.95, summary["accuracy"]["source only"])
    assert "broken.png" in summary["skipped"][0]
    assert sorted(path.name for path in output.parent.iterdir()) == ["lenet.html", "lenet.safetensors"]


def test_the_other_commands_take_the_weights(adapted, folders, tmp_path):
    (output, summary), test = adapted, folders[2]
    predictions = rows(succeed("predict", test, "--model", output, "--strength", 0).stdout)
    right = [row["label"] == row["file"].split("/")[0] for row in predictions]
    assert sum(right) / len(right) == summary["accuracy"]["adapted"]
    evaluated = succeed("evaluate", test, "--model", output, "--method", "bn-adapt", "--corruption", "rotate").stdout
    assert f"{100 * summary['accuracy']['adapted']:.1f}" in evaluated
    succeed("calibrate", test, "--model", output, "-o", tmp_path / "calibration.safetensors")


def test_the_report_in_a_browser(adapted):
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs chromium")
    output, summary = adapted
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 400, "height": 800})
        page.goto(output.with_suffix(".html").as_uri())
        assert f"{summary['accuracy']['adapted']:.1%}" in page.inner_text(".lead")
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * (
            min(48, summary["changed"]) + 2
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert page.locator("details tbody tr").count() == len(summary["history"])


def test_a_model_gets_a_head_for_the_sources_classes(folders, tmp_path):
    source, target, test = folders
    output = tmp_path / "tiny.safetensors"
    three = shutil.copytree(source, tmp_path / "three", ignore=shutil.ignore_patterns("ring"))
    untrained = ("--steps", 0, "--no-refine")
    result = succeed(
        "adapt", three, target, *MODEL, *PREPROCESSING, *untrained, "--new-head", "--test", three, "-o", output
    )
    assert "a new head for the 3 classes" in result.stderr
    assert "Test accuracy: 100.0% before" in result.stdout
    predictions = rows(succeed("predict", three, *MODEL, "--weights", output, "--strength", 0).stdout)
    assert all(row["label"] == row["file"].split("/")[0] for row in predictions)
    assert "'ring'" in refusal(
        "adapt", three, target, *MODEL, *PREPROCESSING, "--new-head", "--test", test, "-o", output
    )


def test_a_stopped_run_leaves_the_earlier_file_and_resumes(folders, tmp_path, monkeypatch):
    output = tmp_path / "out.safetensors"
    command = ("adapt", *folders[:2], "--epochs", 2, "--norm", "batch", *SHORT, "-o", output)
    monkeypatch.setattr(report, "write_report", lambda *_: None)
    succeed(*command)
    earlier, expected = output.read_bytes(), read_weights(output).state

    def interrupt(stage, steps, advance, train=AdversarialStage.train):
        if steps.start == 2:
            raise KeyboardInterrupt
        return train(stage, steps, advance)

    with monkeypatch.context() as patch:
        patch.setattr("unshift.training.state.SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(AdversarialStage, "train", interrupt)
        assert run(*command).exit_code == 130
    assert output.read_bytes() == earlier

    assert "Resuming" in succeed(*command).stderr
    assert all(tensor.equal(expected[name]) for name, tensor in read_weights(output).state.items())
    assert list(tmp_path.iterdir()) == [output]


def test_bad_input_is_refused_before_the_work(folders, tmp_path):
    source, target, _ = folders
    output = ("-o", tmp_path / "out.safetensors")
    assert "have no labels" in refusal("adapt", target, source, *output)
    assert "have no labels" in refusal("adapt", source, target, "--test", target, *output)
    assert "did you mean 'logits'" in refusal("adapt", source, target, "--align", "logit", *output)
    assert "Cannot write" in refusal("adapt", source, target, "--report", tmp_path / "absent/report.html", *output)
    assert "at least 8 target" in refusal("adapt", source, target / "000.png", *output)
    assert "cannot both" in refusal("adapt", source, target, "-o", tmp_path / "out.html")
    assert run("adapt", source, target, "--size", 32, *output).exit_code == 2
    assert not list(tmp_path.iterdir())


BLOBS = ("--model", "tests.adaptation.blobs:trained", "--size", 52, "--mean", 0.5, "--std", 0.25)
NAMED = (*BLOBS, "--classes", ",".join(blobs.CLASSES))
PLAIN = ("--method", "plain")


def save_blobs(folder, subfolders, shifted=False, count=48):
    for place, picture in enumerate(blobs.pictures(blobs.LABELS[:count], shifted=shifted)):
        (path := folder / subfolders[place % len(subfolders)] / f"{place:03}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        picture.save(path)
    return folder


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    return save_blobs(tmp_path_factory.mktemp("week"), [""], shifted=True, count=96)


def labels_in(path):
    return read_weights(path).record.labels


def test_one_folder_and_a_few_labels_give_weights_a_verdict_and_a_report(week, tmp_path):
    table, output = tmp_path / "few.csv", tmp_path / "out.safetensors"
    table.write_text("photo,colour,note\n" + "".join(f"{row:03}.png,{blobs.CLASSES[row % 4]},x\n" for row in range(12)))
    columns = ("--file-column", "photo", "--label-column", "colour")
    result = succeed(
        "adapt",
        week,
        *NAMED,
        "--teacher",
        "none",
        "--target-labels",
        table,
        *columns,
        "--target-epochs",
        2,
        "-o",
        output,
    )
    first, *titles = (line.partition(":")[0] for line in result.stdout.splitlines()[:5])
    assert "ship it" in first.lower()
    assert titles == ["New site", "Old site", "Chosen", "Evidence"]
    predictions = rows(succeed("predict", week, *BLOBS[:2], "--weights", output).stdout)
    assert np.mean([row["label"] == blobs.CLASSES[place % 4] for place, row in enumerate(predictions)]) > 0.9
    page = output.with_suffix(".html").read_text()
    assert "data:image/jpeg" in page
    assert str(week.parent) not in page
    assert str(week.parent).encode() not in output.read_bytes()


@pytest.mark.parametrize("subfolders", [["2024-05-01", "2024-05-02", "2024-05-03"], ["cat", "dog"]])
def test_the_models_classes_are_not_replaced_unasked(subfolders, week, tmp_path):
    command = ("adapt", save_blobs(tmp_path / "source", subfolders), week, *NAMED, *PLAIN, "-o", tmp_path / "out")
    assert "--new-head" in refusal(*command)
    succeed(*command, "--keep-head")
    assert labels_in(tmp_path / "out") == blobs.CLASSES


def test_only_a_stock_model_gets_a_new_head_unasked_and_not_for_dates(tmp_path):
    stock = blobs.model(blobs.build(outputs=1000), classes=list(imagenet_classes().values()))
    assert needs_new_head(stock, open_images(save_blobs(tmp_path / "shop", blobs.CLASSES, count=8)))
    with pytest.raises(ValueError, match="--new-head"):
        needs_new_head(stock, open_images(save_blobs(tmp_path / "days", ["20240501", "20240502"], count=8)))


def test_a_model_without_names_takes_its_sources_if_they_fit(week, tmp_path):
    def command(name, subfolders):
        return "adapt", save_blobs(tmp_path / name, subfolders), week, *BLOBS, *PLAIN, "-o", tmp_path / "out"

    succeed(*command("fitting", ["a", "b", "c", "d"]))
    assert labels_in(tmp_path / "out") == ["a", "b", "c", "d"]
    assert "red,green,blue,yellow" in refusal(*command("other order", blobs.CLASSES))
    succeed(*command("days", [f"day {day}" for day in range(4) for _ in range(4)]))
    assert labels_in(tmp_path / "out") is None


def test_na_is_no_class(week, tmp_path):
    source = save_blobs(tmp_path / "source", [*blobs.CLASSES * 5, "NA", *blobs.CLASSES[1:]])
    succeed("adapt", source, week, *NAMED, *PLAIN, "-o", tmp_path / "kept")
    assert labels_in(tmp_path / "kept") == blobs.CLASSES
    succeed("adapt", source, week, *NAMED, *PLAIN, "--new-head", "-o", tmp_path / "new")
    assert labels_in(tmp_path / "new") == sorted(blobs.CLASSES)


def test_no_file_of_another_kind_and_no_input_is_replaced(week, tmp_path):
    command = ("adapt", week, *NAMED, *PLAIN)
    (tmp_path / "a.html").write_text("<title>My notes</title>")
    save_file(blobs.trained().state_dict(), tmp_path / "theirs.safetensors")
    blobs.model().save(tmp_path / "mine.safetensors")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "a.html would replace" in refusal(*command, "-o", tmp_path / "a.safetensors")
    assert "would replace" in refusal(*command, "-o", tmp_path / "theirs.safetensors")
    assert "would replace" in refusal(
        *command, "--weights", tmp_path / "mine.safetensors", "-o", tmp_path / "mine.safetensors"
    )
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_weights_can_go_to_stdout(week, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)
    result = succeed("adapt", week, *NAMED, *PLAIN, "-o", "-")
    assert not list(tmp_path.iterdir())
    (tmp_path / "piped").write_bytes(result.stdout_bytes)
    assert labels_in(tmp_path / "piped") == blobs.CLASSES


def test_a_mostly_unreadable_folder_is_refused(tmp_path):
    folder = save_blobs(tmp_path / "week", [""], count=30)
    for path in sorted(folder.iterdir())[10:]:
        path.write_bytes(b"cut")
    assert "20 of 30" in refusal("adapt", folder, *NAMED, *PLAIN, "-o", tmp_path / "out")


def test_twelve_bit_images_need_their_range_and_then_give_the_eight_bit_result(tmp_path):
    for place, picture in enumerate(blobs.pictures()[:16]):
        grey = np.array(picture.convert("L"))
        for name, pixels in (("8", grey), ("12", np.rint(grey * (4095 / 255)).astype(np.uint16))):
            (tmp_path / name).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / name / f"{place}.png")

    def command(name):
        return "adapt", tmp_path / name, *NAMED, "--method", "pooled-bn", "-o", tmp_path / f"{name}.safetensors"

    assert "--pixel-max" in refusal(*command("12"))
    succeed(*command("12"), "--pixel-max", 4095)
    succeed(*command("8"))
    deep, shallow = (read_weights(tmp_path / f"{name}.safetensors") for name in ("12", "8"))
    assert deep.record.preprocessing.pixel_max == 4095
    assert all(tensor.allclose(shallow.state[name], atol=1e-3) for name, tensor in deep.state.items())
