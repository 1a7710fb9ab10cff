import json

import onnxruntime
import torch

import unshift
from tests.cli.helpers import refusal, succeed
from tests.cli.tiny import MODEL, PREPROCESSING, build


def test_the_file_holds_the_corrected_model_and_its_preprocessing(calibrated, tiny_calibration, tmp_path):
    assert succeed("export", *calibrated, "--strength", 0.3, "-o", tmp_path / "model.onnx").stdout == ""
    session, images = onnxruntime.InferenceSession(tmp_path / "model.onnx"), torch.randn(3, 3, 16, 16)
    expected = unshift.NPC(build(), unshift.Calibration.load(tiny_calibration), strength=0.3)(images)
    torch.testing.assert_close(
        torch.from_numpy(session.run(None, {"images": images.numpy()})[0]), expected, atol=1e-3, rtol=1e-3
    )
    assert json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])["std"] == [0.25] * 3


def test_a_model_without_a_calibration_is_not_exported_uncorrected(tmp_path):
    assert "unshift calibrate" in refusal("export", *MODEL, *PREPROCESSING, "-o", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
