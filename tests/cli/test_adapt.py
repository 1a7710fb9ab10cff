import json
import shutil

import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from tests.adaptation.shapes import LABELS, SOURCE, TARGET
from tests.cli.helpers import refusal, run, succeed
from tests.cli.tiny import MODEL, PREPROCESSING, rows
from unshift.adaptation import report
from unshift.adaptation.adversarial import AdversarialStage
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
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        assert page.locator("tbody tr").count() == len(summary["history"])


def test_a_model_gets_a_head_for_the_sources_classes(folders, tmp_path):
    source, target, test = folders
    output = tmp_path / "tiny.safetensors"
    three = shutil.copytree(source, tmp_path / "three", ignore=shutil.ignore_patterns("ring"))
    untrained = ("--steps", 0, "--no-refine")
    result = succeed("adapt", three, target, *MODEL, *PREPROCESSING, *untrained, "--test", three, "-o", output)
    assert "a new head for the 3 classes" in result.stderr
    assert result.stdout.splitlines()[1].split() == ["source", "only", "100.0%"]
    predictions = rows(succeed("predict", three, *MODEL, "--weights", output, "--strength", 0).stdout)
    assert all(row["label"] == row["file"].split("/")[0] for row in predictions)
    assert "'ring'" in refusal("adapt", three, target, *MODEL, *PREPROCESSING, "--test", test, "-o", output)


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
