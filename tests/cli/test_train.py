import json

import pytest
import torch

from tests.cli.helpers import refusal, run, succeed
from tests.evaluation.helpers import save_classes
from unshift.loading import load
from unshift.training import loop, state, train


@pytest.fixture
def folder(tmp_path):
    return save_classes(tmp_path / "classes", 12)


def test_a_trained_lenet_reads_new_digits(real_data, tmp_path):
    digits, weights = f"mnist:{real_data / 'mnist'}", tmp_path / "lenet.safetensors"
    succeed("train", digits, "--model", "lenet", "--limit", 1000, "--epochs", 3, "--batch-size", 32, "-o", weights)
    result = succeed("evaluate", digits, "--model", weights, "--corruption", "none", "--limit", 300, "--json")
    assert json.loads(result.stdout)["clean"]["scores"]["plain"]["top1"] > 85


@pytest.mark.parametrize(
    ("model", "norm", "layer"),
    [("resnet20", "batch", "BatchNorm2d"), ("resnet20", "group", "GroupNorm"), ("lenet", "batch", "BatchNorm1d")],
)
def test_the_file_needs_no_other_flag_to_load(folder, tmp_path, model, norm, layer):
    succeed("train", folder, "--model", model, "--norm", norm, "--epochs", 1, "-o", tmp_path / "model.safetensors")
    loaded = load(str(tmp_path / "model.safetensors"))
    assert layer in repr(loaded.module)
    assert list(loaded.classes) == ["0", "1", "2"]


def test_an_interrupted_run_resumes_to_the_same_weights(folder, tmp_path, monkeypatch):
    def command(name):
        return "train", folder, "--epochs", 3, "--seed", 4, "-o", tmp_path / name

    def interrupted(*arguments):
        if (tmp_path / "resumed.resume").exists():
            raise KeyboardInterrupt
        return step(*arguments)

    with monkeypatch.context() as patch:
        step = loop._step
        patch.setattr(state, "SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(loop, "_step", interrupted)
        assert run(*command("resumed")).exit_code == 130
    assert "differs in epochs" in refusal(*command("resumed"), "--epochs", 4)
    assert "Resuming" in succeed(*command("resumed")).stderr
    succeed(*command("unbroken"))
    resumed, unbroken = (load(tmp_path / name).module.state_dict() for name in ("resumed", "unbroken"))
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)
    assert not list(tmp_path.glob("*.resume"))


def test_an_unreadable_file_is_skipped(folder, tmp_path):
    (folder / "0" / "empty.png").touch()
    result = succeed("train", folder, "--model", "lenet", "--epochs", 1, "-o", tmp_path / "model", "--json")
    assert json.loads(result.stdout)["images"] == 12
    assert "empty.png" in result.stderr


def test_refusals(folder, tmp_path):
    output = ("-o", tmp_path / "model")
    assert "did you mean 'resnet20'" in refusal("train", folder, *output, "--model", "resnet-20")
    assert "batch or group" in refusal("train", folder, *output, "--norm", "layer")
    assert "above 0" in refusal("train", folder, *output, "--learning-rate", 0)
    assert "have no labels" in refusal("train", folder / "0", *output)
    assert "two or more classes" in refusal("train", folder, *output, "--limit", 1)
    assert "Cannot write" in refusal("train", folder, "-o", folder)


def test_a_folder_that_is_mostly_unreadable_trains_nothing(folder, tmp_path):
    for path in sorted(folder.rglob("*.png"))[1:-1]:
        path.write_bytes(b"")
    assert "Most images" in refusal("train", folder, "--model", "lenet", "--epochs", 1, "-o", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_only_its_own_kind_of_file_is_replaced_and_stdout_takes_the_same(folder, tmp_path):
    command = ("train", folder, "--model", "lenet", "--epochs", 1, "--pixel-max", 4095, "-o")
    assert "would replace" in refusal(*command, next(folder.rglob("*.png")))
    (tmp_path / "piped").write_bytes(succeed(*command, "-").stdout_bytes)
    piped = load(tmp_path / "piped")
    succeed(*command, tmp_path / "piped")
    torch.testing.assert_close(load(tmp_path / "piped").state_dict(), piped.state_dict())
    assert piped.preprocessing.pixel_max == 4095


def test_several_labels_an_image(folder, tmp_path):
    files = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.png"))
    labels = {file: [file[0], *["odd"] * (place % 2)] for place, file in enumerate(files)}
    train(folder, "lenet", labels=labels, task="multilabel", epochs=1, output=tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (loaded.task, loaded.classes) == ("multilabel", ["0", "1", "2", "odd"])
