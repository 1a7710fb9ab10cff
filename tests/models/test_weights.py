import contextlib
import json
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file, save_model
from torch import nn

from unshift import UnshiftError
from unshift.data.preprocessing import Preprocessing
from unshift.loading import load
from unshift.models.lenet import LeNet
from unshift.models.matching import load_into
from unshift.models.model import Model
from unshift.models.resnet20 import ResNet20
from unshift.models.task import Task
from unshift.models.weights import WEIGHTS, read_weights

STORED = Path(__file__).parents[1] / "stored" / "weights-v1.safetensors"
STORED_FOR = "tests.models.test_weights:linear"


def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(4, 2))


@pytest.mark.parametrize(
    ("name", "build", "channels"),
    [
        ("lenet", lambda: LeNet(1, 3), 1),
        ("lenet", lambda: LeNet(3, 3, regularised=True), 3),
        ("resnet20", lambda: ResNet20(1, 3), 1),
        ("resnet20", lambda: ResNet20(3, 3, norm="group"), 3),
    ],
)
def test_a_saved_model_needs_nothing_else(name, build, channels, tmp_path):
    preprocessing = Preprocessing(size=(28, 28), mean=[0.1] * channels, std=[0.3] * channels)
    saved = Model(name, build().eval(), preprocessing, ["a", "b", "c"])
    saved.save(tmp_path / "model.safetensors")
    loaded = load(str(tmp_path / "model.safetensors"))
    images = torch.rand(2, channels, 28, 28)
    assert torch.equal(loaded.module(images), saved.module(images))
    assert (loaded.name, loaded.preprocessing, loaded.classes) == (name, preprocessing, ["a", "b", "c"])


def test_the_first_format_still_opens():
    model = load(STORED_FOR, weights=STORED)
    assert model.classes == ["dark", "light"]
    assert model.preprocessing == Preprocessing(size=(2, 2), mean=(0.5,), std=(0.25,))
    assert model.module(torch.ones(1, 1, 2, 2)).tolist() == [[-4, 4]]


def test_a_file_never_chooses_what_code_runs():
    with pytest.raises(UnshiftError, match=f"use --model {STORED_FOR} --weights"):
        load(str(STORED))


def test_the_second_format_still_opens():
    model = load(STORED_FOR, weights=STORED.with_name("weights-v2.safetensors"))
    assert (model.classes, model.task, model.preprocessing.pixel_max) == (["dark", "light"], "multilabel", 4095)
    assert model(torch.ones(1, 1, 2, 2)).tolist() == [[-4, 4]]


def test_the_third_format_opens():
    model = load(STORED_FOR, weights=STORED.with_name("weights-v3.safetensors"))
    assert (model.classes, model.learnt_from) == (["dark", "light"], {"00ff", "c0de"})
    assert model(torch.ones(1, 1, 2, 2)).tolist() == [[-4, 4]]


def test_what_a_model_learnt_from_travels_with_its_weights(tmp_path):
    old, digests = load(STORED_FOR, weights=STORED), frozenset(f"{index:064x}" for index in range(50_000))
    old.replace(learnt_from=digests).save(tmp_path / "model")
    model = load(STORED_FOR, weights=tmp_path / "model")
    assert model.learnt_from == load(model).learnt_from == model.replace(name="other").learnt_from == digests
    assert old.learnt_from == load(model, weights=STORED).learnt_from == frozenset()
    assert read_weights(tmp_path / "model").describe()["learnt_from"] == 50_000


def test_a_changed_value_is_noticed(tmp_path):
    content = STORED.with_name("weights-v2.safetensors").read_bytes()
    (tmp_path / "changed").write_bytes(content[:-4] + bytes(4))
    with pytest.raises(UnshiftError, match="checksum"):
        load(STORED_FOR, weights=tmp_path / "changed")


def test_a_model_made_from_a_module_is_loaded_into_one(tmp_path):
    saved = Model("Sequential", linear(), load(STORED_FOR, weights=STORED).preprocessing, "ab", Task("multilabel"))
    saved.save(tmp_path / "own.safetensors")
    loaded = load(linear(), weights=tmp_path / "own.safetensors")
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict())
    assert (loaded.preprocessing, loaded.classes, loaded.task) == (saved.preprocessing, ["a", "b"], "multilabel")
    with pytest.raises(UnshiftError, match="code of your own"):
        load(tmp_path / "own.safetensors")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: state.pop("1.bias"), "lacks 1.bias"),
        (lambda state: state.update({"2.weight": torch.ones(2, 2)}), "has no 2.weight"),
        (lambda state: state.update({"1.weight": torch.ones(2, 5)}), r"1.weight has shape \(2, 5\)"),
    ],
)
def test_weights_that_do_not_fit_say_what_differs(change, cause, tmp_path):
    change(state := linear().state_dict())
    save_file(state, tmp_path / "w.safetensors")
    with pytest.raises(UnshiftError, match=cause):
        load_into(linear(), read_weights(tmp_path / "w.safetensors"), "linear")


def test_tied_weights_saved_from_data_parallel_load(tmp_path):
    def tied():
        return nn.Sequential(layer := nn.Linear(2, 2), layer)

    saved, loaded = tied(), tied()
    save_model(nn.ModuleDict({"module": saved}), tmp_path / "w.safetensors")
    load_into(loaded, read_weights(tmp_path / "w.safetensors"), "tied")
    assert torch.equal(loaded[1].weight, saved[1].weight)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "w.safetensors").open("wb") as sparse:
        sparse.truncate(WEIGHTS.max_bytes + 1)
    with pytest.raises(UnshiftError, match="limit of 8,192 MiB"):
        read_weights(tmp_path / "w.safetensors")


def test_an_empty_tensor_cannot_claim_a_huge_head(tmp_path):
    header = json.dumps({"1.weight": {"dtype": "F32", "shape": [2**40, 4], "data_offsets": [0, 0]}}).encode()
    (tmp_path / "w.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    with pytest.raises(UnshiftError, match="damaged"):
        read_weights(tmp_path / "w.safetensors")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data())
def test_damage_gives_a_model_or_a_clear_error(data):
    content = bytearray(STORED.read_bytes())
    for place in data.draw(st.lists(st.integers(0, len(content) - 1), min_size=1, max_size=2)):
        content[place] = data.draw(st.sampled_from(b'09-"x\xff\0'))
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(UnshiftError):
        Path(folder, "damaged").write_bytes(content)
        model = load(STORED_FOR, weights=Path(folder, "damaged"))
        assert model.module(torch.zeros(1, 1, 2, 2)).isfinite().all()
