import json
import shutil

import onnxruntime
import torch

import unshift
from tests.cli.helpers import refusal, succeed
from tests.cli.tiny import MODEL, PREPROCESSING, build
from tests.models.nets import GIVEN, Ending
from unshift.export import ONNX_FILE
from unshift.loading import load
from unshift.npc import ready


def test_the_file_holds_the_corrected_model_and_its_preprocessing(calibrated, tiny_calibration, tmp_path):
    assert succeed("export", *calibrated, "--strength", 0.3, "-o", tmp_path / "model.onnx").stdout == ""
    session, images = onnxruntime.InferenceSession(tmp_path / "model.onnx"), torch.randn(3, 3, 16, 16)
    expected = unshift.NPC(build(), unshift.Calibration.load(tiny_calibration), strength=0.3)(images)
    torch.testing.assert_close(
        torch.from_numpy(session.run(None, {"images": images.numpy()})[0]), expected, atol=1e-3, rtol=1e-3
    )
    assert json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])["std"] == [0.25] * 3


def test_a_model_without_a_calibration_is_exported_plain_with_its_names(tmp_path):
    result = succeed("export", *MODEL, *PREPROCESSING, "--classes", "a,b,c,d", "--task", "multilabel", "-o", "-")
    assert "plain model" in result.stderr
    metadata = onnxruntime.InferenceSession(result.stdout_bytes).get_modelmeta().custom_metadata_map
    assert [json.loads(metadata[key]) for key in ("labels", "task")] == [["a", "b", "c", "d"], "multilabel"]
    (tmp_path / "model.onnx").write_bytes(result.stdout_bytes)
    assert ONNX_FILE.recognises(tmp_path / "model.onnx")


def test_a_ready_calibration_is_left_out_unless_a_share_of_it_is_asked_for(tiny_calibration, tmp_path, monkeypatch):
    monkeypatch.setattr(ready, "FOLDER", tmp_path)
    shutil.copy(tiny_calibration, tmp_path / "some--model.safetensors")
    images, half = (
        torch.randn(3, 3, 16, 16),
        unshift.NPC(build(), unshift.Calibration.load(tiny_calibration), share=0.5),
    )
    assert not torch.allclose(half(images), build().eval()(images), atol=1e-3)
    for asked, expected in {(): build().eval(), ("--calibration", "ready", "--share", 0.5): half}.items():
        file = succeed("export", *MODEL, *PREPROCESSING, *asked, "-o", "-").stdout_bytes
        logits = onnxruntime.InferenceSession(file).run(None, {"images": images.numpy()})[0]
        torch.testing.assert_close(torch.from_numpy(logits), expected(images), atol=1e-4, rtol=1e-4)


def test_a_squeezed_sigmoid_is_exported_as_one_column(tmp_path):
    model = load(Ending(1, lambda logits: logits.sigmoid().squeeze()), **GIVEN)
    unshift.export_onnx(model, tmp_path / "model.onnx")
    session, images = onnxruntime.InferenceSession(tmp_path / "model.onnx"), torch.randn(1, 3, 8, 8)
    (output,) = session.run(None, {"images": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(output), model(images).reshape(1, 1))
    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["task"], metadata["activated"]) == ('"binary"', "true")


def test_refusals(tiny_calibration, tmp_path):
    assert "would replace" in refusal("export", *MODEL, *PREPROCESSING, "-o", tiny_calibration)
    assert "calibrate" in refusal("export", *MODEL, *PREPROCESSING, "--strength", 0.3, "-o", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
