"""torch.compile, torch.export and ONNX keep the correction, or say that they cannot."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from PIL import Image
from torch import nn
from torch.nn import functional as F

import unshift
from tests.npc.helpers import MEAN, Functional, Tokens, close, ignored_result, pictures
from unshift import UnshiftError, export


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.fixture(params=["tuned", "one strength", "functional", "tokens"])
def robust(request, net, calibration, tuned):
    if request.param in ("tuned", "one strength"):
        return unshift.NPC(net, tuned, strength=None if request.param == "tuned" else 0.2)
    model = Functional(ignored_result) if request.param == "functional" else Tokens(nn.GELU()).eval()
    return unshift.NPC(model, unshift.calibrate(model, pictures(8)), strength=0.3)


def shifted(count):
    return 0.3 * pictures(count, seed=2) + 0.1 * torch.randn(count, 3, 16, 16)


@torch.no_grad()
def test_compile_gives_the_eager_result(robust):
    compiled = torch.compile(robust, fullgraph=True, backend="aot_eager")
    for images in (shifted(2), shifted(5)):
        assert close(compiled(images), robust(images))


@torch.no_grad()
def test_inductor_gives_the_eager_result(net, tuned):
    robust, images = unshift.NPC(net, tuned), shifted(2)
    assert close(torch.compile(robust, fullgraph=True)(images), robust(images), 1e-3)


@pytest.mark.parametrize("call", [torch.tanh, F.gelu, F.relu6, F.leaky_relu, lambda x: F.silu(x, True)])
@torch.no_grad()
def test_compile_never_loses_a_functional_site(call):
    model, images = Functional(call), shifted(2)
    robust = unshift.NPC(model, unshift.calibrate(model, pictures(8)), strength=0.3)
    assert close(torch.compile(robust, fullgraph=True, backend="eager")(images), robust(images))


@pytest.mark.parametrize("call", [F.hardswish, F.tanh])
@torch.no_grad()
def test_compile_refuses_a_site_that_tracing_hides(call):
    model = Functional(call)
    robust = unshift.NPC(model, unshift.calibrate(model, pictures(8)), strength=0.3)
    with pytest.raises(Exception, match="Tracing hides the call"):
        torch.compile(robust, fullgraph=True, backend="eager")(shifted(2))


def test_strict_export_gives_the_eager_result_at_any_batch_size(robust):
    """The other kind is the first step of `export_onnx`."""
    program = torch.export.export(robust, (shifted(2),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), strict=True)
    images = shifted(5)
    assert close(program.module()(images), robust(images), 1e-3)
    assert "unshift" not in {getattr(node.target, "namespace", None) for node in program.graph.nodes}


def test_onnx_is_standard_and_takes_any_batch_size(robust, tmp_path, capfd):
    unshift.export_onnx(robust, pictures(1), tmp_path / "model.onnx")
    assert capfd.readouterr() == ("", "")
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    assert {node.domain for node in onnx.load(tmp_path / "model.onnx").graph.node} == {""}
    assert str(Path(unshift.__file__).parent).encode() not in (tmp_path / "model.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for images in (shifted(1), shifted(7)):
        logits, scores = map(torch.from_numpy, session.run(["logits", "shift_score"], {"images": images.numpy()}))
        assert close(logits, robust(images), 1e-3)
        assert close(scores, robust.shift_score(images), 1e-3)


@torch.no_grad()
def test_a_hugging_face_transformer_exports_with_both_kinds_of_site(tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.ViTConfig(image_size=16, patch_size=4, num_labels=5, initializer_range=0.3, **sizes)
    model = transformers.ViTForImageClassification(config).eval()
    calibration = unshift.calibrate(model, pictures(32))
    first = calibration.sites[0]
    robust = unshift.NPC(model, replace(calibration, deviations={first: torch.ones(24)}))
    unshift.export_onnx(robust, pictures(1), tmp_path / "model.onnx")
    images = shifted(3)
    logits, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images.numpy()})
    assert close(torch.from_numpy(logits), robust(images).logits, 1e-3)
    assert not close(torch.from_numpy(logits), model(images).logits, 1e-2)


@torch.no_grad()
def test_onnx_takes_a_channel_that_is_never_active(tmp_path):
    # Wide, because the exporter folds a small table into constants before it simplifies the graph.
    model = nn.Sequential(nn.Conv2d(3, 256, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten())
    model[0].bias[0] = -100
    robust, images = unshift.NPC(model, unshift.calibrate(model, pictures(8))), shifted(2)
    unshift.export_onnx(robust, pictures(1), tmp_path / "model.onnx")
    logits, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images.numpy()})
    assert close(torch.from_numpy(logits), robust(images), 1e-3)


@torch.no_grad()
def test_rounding_does_not_pile_up_in_the_export_of_a_large_image(tmp_path):
    model, images = nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU(), nn.Flatten()), torch.randn(2, 3, 256, 256)
    robust = unshift.NPC(model, unshift.calibrate(model, images), strength=0.5)
    unshift.export_onnx(robust, images, tmp_path / "model.onnx")
    logits, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images.numpy()})
    expected = robust(images)
    assert (torch.from_numpy(logits) - expected).norm() < 2e-4 * expected.norm()
    assert close(torch.export.export(robust, (images,), strict=True).module()(images), expected)


def test_the_example_serves_from_the_metadata_without_torch(net, calibration, tmp_path):
    robust = unshift.NPC(net, calibration, sites=calibration.sites[:1])
    labels = [f"class {index}" for index in range(10)]
    unshift.export_onnx(robust, pictures(1), tmp_path / "model.onnx", labels=labels)
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert metadata["preprocessing"]["mean"] == list(MEAN)

    preprocessing = calibration.preprocessing
    photos = (preprocessing.denormalise(pictures(8, 30, 20)).permute(0, 2, 3, 1) * 255).byte().numpy()
    paths = [tmp_path / f"{index}.png" for index in range(8)]
    for photo, path in zip(photos, paths, strict=True):
        Image.fromarray(photo).save(path)
    example = Path(__file__).parents[2] / "examples" / "serve_onnx.py"
    without_torch = (
        f"import runpy, sys; sys.modules['torch'] = None; runpy.run_path({str(example)!r}, None, '__main__')"
    )
    command = [sys.executable, "-c", without_torch, tmp_path / "model.onnx", *paths]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    expected = robust(preprocessing.normalise(np.stack([preprocessing.fit(photo) for photo in photos]))).argmax(1)
    assert [line.split("\t")[1] for line in lines] == [labels[index] for index in expected]


def test_a_model_that_cannot_be_exported_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "model.onnx"
    unshift.export_onnx(Functional(torch.relu), pictures(1), path)
    earlier = path.read_bytes()
    with pytest.raises(UnshiftError, match=r"cannot be exported: .*data-dependent"):
        unshift.export_onnx(Functional(lambda x: x if x.mean() > 0 else -x), pictures(1), path)
    assert path.read_bytes() == earlier


def test_an_export_that_lost_its_correction_is_not_written(net, tuned, tmp_path, monkeypatch):
    convert = export._convert
    monkeypatch.setattr(
        export,
        "_convert",
        lambda _, example: convert(export._Outputs(unshift.NPC(net, tuned, strength=0), (16, 16)), example),
    )
    with pytest.raises(UnshiftError, match="other results"):
        unshift.export_onnx(unshift.NPC(net, tuned), pictures(1), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
