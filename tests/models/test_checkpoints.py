"""Checkpoints as training loops and libraries save them."""

import argparse
import datetime
from collections import OrderedDict, defaultdict
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from tests.models.nets import GIVEN, NET, Net, assert_same_function
from unshift import UnshiftError
from unshift.loading import load

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "last.pt"


@pytest.fixture
def net():
    trained = Net(5)
    trained(torch.randn(4, 3, 8, 8)).sum().backward()
    return trained


def loaded_from(checkpoint, path, source=NET, **options):
    torch.save(checkpoint, path, **options)
    return load(source, weights=path, **GIVEN)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_state_dict(net, path, zipped):
    assert_same_function(loaded_from(net.state_dict(), path, _use_new_zipfile_serialization=zipped), net)


@pytest.mark.parametrize("key", ["model", "model_state_dict", "net"])
def test_a_training_checkpoint_with_all_that_a_loop_keeps(net, path, key):
    optimizer = torch.optim.AdamW(net.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=5)
    optimizer.step()
    checkpoint = {
        "epoch": 3,
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        key: net.state_dict(),
        "args": argparse.Namespace(data=Path("data"), device=torch.device("cpu"), folds=range(5)),
        "best": np.float64(0.9),
        "confusion": np.eye(5, dtype=np.int64),
        "class_weights": torch.ones(5),
        "history": defaultdict(list, loss=[np.float32(1)]),
        "criterion": nn.CrossEntropyLoss(torch.ones(5)),
        "saved": datetime.datetime.now(),
        "random": (np.random.get_state(), torch.get_rng_state()),
        "version": torch.__version__,
    }
    assert_same_function(loaded_from(checkpoint, path), net)


@pytest.mark.parametrize(
    "noted",
    [
        {"classes": list("abcde")},
        {"class_names": np.array(list("abcde"))},
        {"classes": list(np.array(list("abcde")))},
        {"class_to_idx": dict(zip("edcba", np.arange(5)[::-1], strict=True))},
        {"classes": ["of", "another", "model"], "meta": OrderedDict(idx_to_class=dict(enumerate("abcde")))},
        {"args": argparse.Namespace(classes=tuple("abcde"))},
    ],
)
def test_class_names_in_a_checkpoint(net, path, noted):
    assert loaded_from({"model": net.state_dict(), **noted}, path).classes == list("abcde")
    assert load(NET, weights=path, classes="v,w,x,y,z", **GIVEN).classes == list("vwxyz")


def test_preprocessing_in_a_checkpoint(net, path):
    torch.save({"model": net.state_dict(), "config": {"img_size": 12, "mean": [0.5] * 3, "std": np.ones(3) / 4}}, path)
    assert load(NET, weights=path).preprocessing == load(net, size=12, mean=0.5, std=0.25).preprocessing


def test_what_only_looks_like_preprocessing_is_not_taken_for_it(net, path):
    for name in ("mean", "std"):
        net.register_buffer(name, torch.full((1, 3, 1, 1), 0.5))
    torch.save({"model": net.state_dict(), "input_size": 512}, path)
    for given in ({"size": 8}, {"mean": 0, "std": 1}):
        with pytest.raises(UnshiftError, match="Nothing says how"):
            load(net, weights=path, **given)
    with pytest.raises(UnshiftError, match="has no mean"):
        load(NET, weights=path, **GIVEN)


@pytest.mark.parametrize("prefix", ["module.", "model.", "_orig_mod.", "model._orig_mod.module.", "my.own_name."])
def test_any_prefix(net, tmp_path, prefix):
    save_file({prefix + name: tensor for name, tensor in net.state_dict().items()}, tmp_path / "w.safetensors")
    assert_same_function(load(NET, weights=tmp_path / "w.safetensors", **GIVEN), net)


def test_half_precision_weights_run_in_full(net, path):
    assert_same_function(loaded_from(net.half().state_dict(), path), net.float())


def test_what_lightning_saves(net, path):
    wrapper = nn.ModuleDict({"model": net, "loss_fn": nn.CrossEntropyLoss(torch.ones(5)), "val_acc": nn.Module()})
    wrapper.val_acc.register_buffer("confmat", torch.zeros(5, 5))
    checkpoint = {
        "epoch": 1,
        "global_step": 8,
        "pytorch-lightning_version": "2.5.0",
        "state_dict": wrapper.state_dict(),
        "loops": {"fit_loop": {"state_dict": {}}},
        "callbacks": {"ModelCheckpoint{'monitor': 'val_loss'}": {"best_model_score": torch.tensor(0.3)}},
        "optimizer_states": [torch.optim.SGD(net.parameters()).state_dict()],
        "lr_schedulers": [],
        "hparams_name": "kwargs",
        "hyper_parameters": {"classes": list("abcde")},
    }
    model = loaded_from(checkpoint, path.with_suffix(".ckpt"))
    assert_same_function(model, net)
    assert (model.classes, model.title) == (list("abcde"), f"{NET} (last.ckpt)")


@pytest.mark.parametrize("name", ["mean", "temperature", "order"])
@pytest.mark.parametrize("layout", ["state dict", "checkpoint", "safetensors"])
def test_a_wrappers_tensor_is_never_dropped(net, path, name, layout):
    wrapper = nn.ModuleDict({"net": net})
    wrapper.register_buffer(
        name, {"mean": torch.ones(3), "temperature": torch.tensor(2.0), "order": torch.arange(5)}[name]
    )
    state = wrapper.state_dict()
    save_file(state, path) if layout == "safetensors" else torch.save(
        state if layout == "state dict" else {"state": state}, path
    )
    with pytest.raises(UnshiftError, match=rf"also has (state\.)?{name}; give a function") as refusal:
        load(NET, weights=path, **GIVEN)
    assert_same_function(load(NET, weights=str(refusal.value).rpartition(" ")[2][:-1], **GIVEN), net)


@pytest.mark.parametrize(
    "beside",
    [
        lambda state: state | {"std": torch.ones(3)},
        lambda state: {"model": state, "temperature": torch.tensor(2.0)},
        lambda state: {"model": state, "scale": nn.Parameter(torch.ones(1))},
    ],
)
def test_nor_is_one_of_a_subclass_or_beside_the_state_dict(net, path, beside):
    with pytest.raises(UnshiftError, match=r"(has no std|also has (temperature|scale)); give a function"):
        loaded_from(beside(net.state_dict()), path)


@pytest.mark.parametrize(
    ("checkpoint", "cause"),
    [
        ({"epoch": 1}, "no state dict"),
        ([1, 2], "no state dict"),
        ({"fc.weight": torch.zeros(1).expand(2**40, 4)}, "claims more values"),
        (nn.Linear(2, 2).state_dict(), "do not fit .*lacks body.0.weight"),
        (Net().state_dict() | {"body.5.weight": torch.ones(4)}, "has no body.5.weight"),
        (nn.ModuleDict({"backbone": Net(), "head": nn.Linear(3, 2)}).state_dict(), "also has the layer head.weight"),
    ],
)
def test_a_checkpoint_of_something_else(checkpoint, cause, path):
    with pytest.raises(UnshiftError, match=cause):
        loaded_from(checkpoint, path)


@pytest.mark.parametrize("kept", [0, 3, 700, -30])
def test_a_cut_checkpoint(net, path, kept):
    torch.save(net.state_dict(), path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UnshiftError, match="damaged"):
        load(NET, weights=path, **GIVEN)


def test_a_head_of_dropout_then_linear(net, path):
    net.fc = nn.Sequential(nn.Dropout(), nn.Linear(4, 2))
    assert_same_function(loaded_from(net.state_dict(), path), net)


@pytest.mark.parametrize("nested", [False, True])
def test_another_head_in_the_place_of_dropout_then_linear(net, path, nested):
    stock = Net()
    stock.fc = nn.Sequential(nn.Dropout(), stock.fc)
    if nested:
        net.fc = nn.Sequential(nn.Dropout(), nn.Sequential(nn.Dropout(), net.fc))
    assert_same_function(loaded_from(net.state_dict(), path, stock), net)


def test_a_deeper_head_is_shown_the_factory_to_write(path):
    own = torchvision.models.shufflenet_v2_x0_5()
    own.fc = nn.Sequential(nn.Linear(1024, 8), nn.ReLU(), nn.Linear(8, 2))
    shown = r"shufflenet_v2_x0_5\(\); model.fc = nn.Sequential\(nn.Linear\(1024, 8\), \.\.\., nn.Linear\(8, 2\)\)"
    with pytest.raises(UnshiftError, match=shown):
        loaded_from(own.state_dict(), path, "torchvision:shufflenet_v2_x0_5")


def test_own_weights_get_the_stock_recipe_and_never_the_stock_names(path):
    own, name = torchvision.models.squeezenet1_1(), "torchvision:squeezenet1_1"
    torch.save(own.state_dict(), path)
    with pytest.warns(UserWarning, match="do not say how their input is prepared.*cropped to 224x224"):
        model = load(name, weights=path)
    assert (model.classes, model.preprocessing.short_side) == (None, 256)
    model = load(name, weights=path, classes="imagenet", size=32, mean=0.5, std=0.5)
    assert (model.classes[1].partition(",")[0], model.preprocessing.short_side) == ("goldfish", None)


def test_a_grey_first_layer_loads_and_gets_no_colour_recipe(path):
    grey = timm.create_model("test_resnet", in_chans=1).eval()
    model, images = loaded_from(grey.state_dict(), path, "timm/test_resnet"), torch.randn(2, 1, 8, 8)
    assert model.preprocessing.channels == 1
    torch.testing.assert_close(model(images), grey(images))
    with pytest.raises(UnshiftError, match="Nothing says how"):
        load("timm/test_resnet", weights=path)


def test_a_wrapper_takes_the_weights_of_the_model_inside_it(net, path):
    assert_same_function(loaded_from(net.state_dict(), path, nn.Sequential(OrderedDict(model=Net()))), net)
