import json

import pytest
import torch
from safetensors.torch import save_file

import unshift
from tests.cli.helpers import refusal, run, succeed
from tests.cli.tiny import MODEL, PREPROCESSING, build
from unshift.data.folder import open_folder
from unshift.data.loading import load_batches
from unshift.data.preprocessing import Preprocessing


@pytest.fixture
def calibrate(clean_pictures, tmp_path):
    return ("calibrate", clean_pictures, *MODEL, *PREPROCESSING, "-o", tmp_path / "out.safetensors")


def test_the_file_is_the_librarys_calibration_with_the_preprocessing(clean_pictures, tiny_calibration):
    written = unshift.Calibration.load(tiny_calibration)
    assert written.preprocessing == Preprocessing(size=(16, 16), mean=[0.5] * 3, std=[0.25] * 3)

    (batch,) = load_batches(open_folder(clean_pictures), written.preprocessing, 200)
    direct = unshift.calibrate(build(), batch.inputs)
    outputs = [unshift.NPC(build(), each, strength=0.5)(batch.inputs * 0.5) for each in (written, direct)]
    torch.testing.assert_close(*outputs, atol=5e-3, rtol=0)


def test_limit_and_quantiles(calibrate):
    summary = json.loads(succeed(*calibrate, "--limit", 7, "--quantiles", 9, "--json").stdout)
    assert (summary["images"], summary["sites"][0]["quantiles"]) == (7, 9)


def test_tuning_reports_what_it_measured(calibrate):
    result = succeed(*calibrate, "--tune", "--shifts", "contrast, fog", "--shifts", "snow", "--steps", 2)
    report = unshift.Calibration.load(calibrate[-1]).tuning
    assert (set(report.shifts), report.steps) == ({"contrast", "fog", "snow"}, 2)
    assert result.stdout.strip() == report.summary()


@pytest.mark.parametrize(("arguments", "cause"), [(("--shifts", "fogg"), "'fog'"), (("--limit", 3), "images")])
def test_tuning_that_cannot_work_is_refused_before_the_model_is_loaded(arguments, cause, calibrate):
    without_model = [word for word in calibrate if word not in MODEL]
    assert cause in refusal(*without_model, "--tune", *arguments, "--model", "absent")


def test_shifts_without_tune_are_not_ignored(calibrate):
    assert run(*calibrate, "--shifts", "fog").exit_code == 2


def test_the_output_never_replaces_the_weights(calibrate):
    save_file(build().state_dict(), calibrate[-1])
    assert "would replace" in refusal(*calibrate, "--weights", calibrate[-1])


@pytest.mark.filterwarnings("ignore:Tuning cannot help")
def test_tuning_starts_from_a_file(calibrate, tmp_path):
    succeed(*calibrate, "--tune", "--shifts", "contrast", "--steps", 30)
    second = tmp_path / "second.safetensors"
    succeed(*calibrate, "--tune", "--shifts", "fog", "--steps", 1, "--start", calibrate[-1], "-o", second)
    assert unshift.Calibration.load(second).tuning.shifts == ("fog", "contrast")
    assert "too unlike" in refusal(*calibrate, "--tune", "--start", "timm/resnet18.a1_in1k")
