"""ONNX and TorchScript models."""

import json
import shlex

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

import unshift
from tests.cli.helpers import refusal, succeed
from tests.drift.scenes import CLASSES, LABELS, PREPROCESSING, build, noisy, pictures, save, scenes
from unshift.errors import UnshiftError
from unshift.models.identity import model_identity

FLAGS = ("--size", 24, "--mean", 0.5, "--std", 0.25, "--classes", ",".join(CLASSES))


@pytest.fixture(scope="module")
def eager():
    module = build()
    module[2] = nn.MaxPool2d((6, 11), (5, 11))  # the same, in an operator that ONNX has
    return unshift.load(module, classes=CLASSES, **PREPROCESSING)


@pytest.fixture(scope="module")
def folder(eager, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sealed")
    unshift.export_onnx(eager, folder / "model.onnx")
    torch.jit.trace(eager.module, torch.zeros(2, 3, 24, 24)).save(folder / "model.pt")
    save(folder / "train", scenes(seed=0)[:60], [f"{CLASSES[label]}/{at}.png" for at, label in enumerate(LABELS)])
    return folder


@pytest.fixture(params=["onnx", "torchscript"])
def flags(request, folder):
    if request.param == "onnx":
        return "--model", folder / "model.onnx"
    return "--model", f"torchscript:{folder / 'model.pt'}", *FLAGS


def graph(path, shape, *, ending="Identity", outputs=4, kind=TensorProto.FLOAT, more=(), seed=0):
    """A linear layer on each channel's mean, as another tool might write it."""
    weights = np.random.default_rng(seed).normal(size=(3, outputs)).astype(np.float32)
    nodes = [
        helper.make_node("Cast", ["x"], ["pixels"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["pixels"], ["means"], axes=[1, 2] if shape[-1] == 3 else [2, 3], keepdims=0),
        helper.make_node("MatMul", ["means", "weights"], ["scores"]),
        helper.make_node(ending, ["scores"], ["y"]),
    ]
    inputs = [helper.make_tensor_value_info(name, kind, shape) for name in ("x", *more)]
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    made = helper.make_graph(nodes, "net", inputs, [result], [numpy_helper.from_array(weights, "weights")])
    onnx.save(helper.make_model(made, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return torch.from_numpy(weights)


@pytest.mark.parametrize("form", ["onnx", "traced", "scripted", "frozen"])
def test_it_gives_its_pytorch_models_answers_and_verdict(form, eager, folder):
    options = {} if form == "onnx" else PREPROCESSING | {"classes": CLASSES}
    source = {"onnx": folder / "model.onnx", "traced": f"torchscript:{folder / 'model.pt'}"}.get(form)
    source = source or torch.jit.script(eager.module)
    sealed = unshift.load(torch.jit.freeze(source) if form == "frozen" else source, **options)
    assert (sealed.classes, sealed.preprocessing) == (CLASSES, eager.preprocessing)
    for pixels in (scenes()[:30], noisy(scenes()[:30])):
        own, wanted = (
            unshift.check(each, pictures(pixels), reference=folder / "train", teacher=None) for each in (sealed, eager)
        )
        assert own.to_dict()["verdict"] == wanted.to_dict()["verdict"]
        for name in ("features", "logits"):
            torch.testing.assert_close(
                *(getattr(each.findings.sample, name) for each in (own, wanted)), atol=1e-4, rtol=0
            )
    assert len(own.to_label(5)) == 5


def test_predict_evaluate_and_check_take_it(flags, folder):
    train = folder / "train"
    rows = [line.split(",") for line in succeed("predict", train, *flags).stdout.splitlines()[1:]]
    assert [row[2] for row in rows] == [row[0].partition("/")[0] for row in rows]
    assert "100" in succeed("evaluate", train, *flags, "--corruption", "none").stdout
    found = json.loads(succeed("check", train, "--reference", train, *flags, "--teacher", "none", "--json").stdout)
    assert (found["drifted"], found["reference"]["accuracy"]) == (False, 1.0)


def test_label_takes_it_and_ends_with_a_command_that_runs(flags, folder, tmp_path, monkeypatch):
    def answer_a_round(session, *_):
        for index in session.round.suggestions:
            session.answer(index, session.images.files[index].partition("/")[0])

    monkeypatch.setattr("unshift.labelling.server.serve", answer_a_round)
    said = succeed("label", folder / "train", *flags, "--teacher", "none", "-o", tmp_path / "labels.csv").stdout
    assert "its PyTorch weights" in said
    assert "12 of 12 labelled images right" in succeed(*shlex.split(said.splitlines()[-1])[1:]).stdout


@pytest.mark.parametrize("verb", ["adapt", "calibrate", "export"])
def test_verbs_that_need_weights_say_so(verb, flags, folder, tmp_path):
    images = [] if verb == "export" else [folder / "train"]
    assert "needs the model's PyTorch weights" in refusal(verb, *images, *flags, "-o", tmp_path / "out")


def test_it_is_not_saved_as_weights_nor_advised_a_command_that_it_cannot_run(folder, tmp_path):
    sealed = unshift.load(folder / "model.onnx")
    with pytest.raises(UnshiftError, match="needs the model's PyTorch weights"):
        sealed.save(tmp_path / "weights.safetensors")
    wrong = {row: CLASSES[(row + 1) % 4] for row in range(30)}
    step = unshift.check(sealed, pictures(scenes()[:30]), labels=wrong, teacher=None).to_dict()["next_step"]
    assert (step["kind"], step["commands"]) == ("use-weights", [])


@pytest.mark.parametrize("shape", [["n", 3, 8, 8], [1, 3, 8, 8], [4, 3, 8, 8], ["n", 8, 8, 3]])
def test_a_fixed_batch_and_channels_last_work_and_the_graph_gives_the_size(shape, tmp_path):
    weights, images = graph(tmp_path / "net.onnx", shape), torch.randn(7, 3, 8, 8)
    model = unshift.load(tmp_path / "net.onnx", mean=0.5, std=0.25)
    assert (model.preprocessing.size, model.preprocessing.channels) == ((8, 8), 3)
    torch.testing.assert_close(model.logits(images), images.mean((2, 3)) @ weights)


@pytest.mark.parametrize(
    ("ending", "outputs", "task"),
    [("Softmax", 4, "multiclass"), ("Sigmoid", 4, "multilabel"), ("Sigmoid", 1, "binary")],
)
def test_a_final_softmax_or_sigmoid_is_not_applied_twice(ending, outputs, task, tmp_path):
    graph(tmp_path / "net.onnx", ["n", 3, 24, 24], ending=ending, outputs=outputs)
    scripted = torch.jit.script(nn.Sequential(build(outputs), nn.Softmax(1) if ending == "Softmax" else nn.Sigmoid()))
    for source in (tmp_path / "net.onnx", scripted):
        model, images = unshift.load(source, **PREPROCESSING), torch.randn(3, 3, 24, 24)
        assert model.task == task
        torch.testing.assert_close(model.task.probabilities(model.logits(images))[:, -outputs:], model(images))


def test_other_weights_make_another_model(tmp_path):
    for seed in (0, 1):
        graph(tmp_path / f"{seed}.onnx", ["n", 3, 24, 24], seed=seed)
    first, again, other = (unshift.load(tmp_path / f"{seed}.onnx", **PREPROCESSING) for seed in (0, 0, 1))
    assert model_identity(first) == model_identity(again) != model_identity(other)
    unshift.save_reference(first, pictures(scenes()), tmp_path / "reference.safetensors")
    with pytest.raises(UnshiftError, match="made for other weights"):
        unshift.check(other, pictures(scenes()), reference=tmp_path / "reference.safetensors", teacher=None)


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        ({"more": ["mask"]}, "takes x, .* and mask, .*export it with one input"),
        ({"kind": TensorProto.UINT8}, r"tensor\(uint8\).*a float batch"),
        ({}, "give --mean and --std"),
    ],
)
def test_other_inputs_get_one_sentence(options, sentence, tmp_path):
    graph(tmp_path / "net.onnx", ["n", 3, 8, 8], **options)
    with pytest.raises(UnshiftError, match=sentence):
        unshift.load(tmp_path / "net.onnx")


@pytest.mark.parametrize(("prefix", "name"), [("", "model.onnx"), ("torchscript:", "model.pt")])
def test_a_damaged_file_gets_one_sentence(prefix, name, folder, tmp_path):
    (tmp_path / name).write_bytes((folder / name).read_bytes()[:500])
    with pytest.raises(UnshiftError, match="damaged"):
        unshift.load(f"{prefix}{tmp_path / name}")


def test_a_torchscript_file_is_run_only_where_it_is_named_as_one(folder):
    with pytest.raises(UnshiftError, match=r"could run code.*--model torchscript:"):
        unshift.load(folder / "model.pt")
