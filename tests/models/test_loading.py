import copy

import pytest
import torch
from torch import nn
from torchvision import transforms

import unshift
from tests.data.pictures import picture
from tests.models.nets import GIVEN, NET, Net, assert_same_function
from unshift import UnshiftError
from unshift.data.preprocessing import Preprocessing
from unshift.loading import load
from unshift.npc import ready


@pytest.fixture
def calibrated():
    net = Net().eval()
    return net, unshift.calibrate(net, torch.randn(64, 3, 16, 16), mean=[0.1] * 3, std=[0.2] * 3)


@pytest.mark.parametrize("by_path", [False, True])
def test_a_factory_in_a_file(by_path, tmp_path, monkeypatch):
    (tmp_path / f"my_net_{by_path}.py").write_text("from tests.models.nets import Net as build")
    monkeypatch.chdir(tmp_path.parent if by_path else tmp_path)
    before = torch.get_rng_state()
    model = load(f"{tmp_path}/my_net_True.py:build" if by_path else "my_net_False:build", **GIVEN)
    assert model.preprocessing == Preprocessing(size=(8, 8), mean=[0.5] * 3, std=[0.25] * 3)
    assert (model.name, model.training, model.module.training) == (f"my_net_{by_path}:build", False, False)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_callers_module_is_never_changed(tmp_path):
    net, other = Net(), Net(5)
    before = copy.deepcopy(net.state_dict())
    torch.save(other.state_dict(), tmp_path / "other.pt")
    assert_same_function(load(net, weights=tmp_path / "other.pt", **GIVEN), other)
    model = load(nn.DataParallel(net), **GIVEN).train()
    model(torch.randn(2, 3, 8, 8)).sum().backward()
    model.double()
    assert type(model.module) is Net
    assert all(layer.training for layer in net.modules())
    assert all(weight.grad is None for weight in net.parameters())
    torch.testing.assert_close(net.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("resize", [None, 20, (18, 24)])
def test_preprocess_is_a_training_scripts_transform(resize, tmp_path):
    steps = [transforms.Resize(resize or (16, 16)), transforms.CenterCrop(16), transforms.ToTensor()]
    script = transforms.Compose([*steps, transforms.Normalize(0.5, 0.25)])
    picture(1).save(tmp_path / "a.png")
    batch = load(Net(), size=16, resize=resize, mean=0.5, std=0.25).preprocess([picture(0), tmp_path / "a.png"])
    torch.testing.assert_close(batch, torch.stack([script(picture(0)), script(picture(1))]))


def test_a_calibration_corrects_and_gives_what_is_not_given(calibrated, tmp_path):
    net, calibration = calibrated
    calibration.save(tmp_path / "calibration")
    model = load(net, calibration=tmp_path / "calibration")
    assert_same_function(model, unshift.NPC(net, calibration), 16)
    assert_same_function(model.plain, net, 16)
    assert model.preprocessing == calibration.preprocessing
    assert load(net, calibration=calibration, mean=0).preprocessing.mean == (0, 0, 0)
    assert load(model, classes="a,b,c").plain.preprocessing == calibration.preprocessing


def test_names_task_and_crop_travel_with_a_calibration():
    net = Net()
    given = load(net, classes="a,b,c", task="multilabel", resize=20, size=16, mean=0.5, std=0.25)
    model = load(net, calibration=unshift.calibrate(given, [picture(seed) for seed in range(64)]))
    assert (model.classes, model.task, model.preprocessing) == (given.classes, given.task, given.preprocessing)


def test_a_ready_calibration_is_found_by_the_weights_values(calibrated, tmp_path, monkeypatch):
    net, calibration = calibrated
    monkeypatch.setattr(ready, "FOLDER", tmp_path)
    calibration.save(tmp_path / "some--model.safetensors")
    assert_same_function(load(net, calibration="ready"), unshift.NPC(net, calibration), 16)
    assert type(load(Net(), calibration="auto", **GIVEN).module) is Net
    with pytest.raises(UnshiftError, match="No calibration ships"):
        load(Net(), calibration="ready", **GIVEN)


@pytest.mark.parametrize(
    ("name", "given", "cause"),
    [
        (NET, {}, "give --size, --mean and --std"),
        (NET, GIVEN | {"size": (2, 2)}, r"cannot take an image of shape \(3, 2, 2\)"),
        (NET, GIVEN | {"size": (10**6, 8)}, "size.*4096"),
        (NET, GIVEN | {"size": 0}, "size.*greater than"),
        (NET, GIVEN | {"resize": 4}, "smaller than the size"),
        (NET, GIVEN | {"pixel_max": 0}, "pixel_max.*greater than 0"),
        (NET, GIVEN | {"std": [0]}, "std.*greater than 0"),
        (NET, GIVEN | {"mean": [0, 0]}, "one entry for each channel"),
        (NET, GIVEN | {"mean": [123.7, 116.3, 103.5], "std": 58}, "for pixels in 0..1"),
        ("tests.models.nets:absent", GIVEN, "no attribute 'absent'"),
        ("no_such_module:build", GIVEN, "No module named"),
        ("builtins:dict", GIVEN, "must return a torch.nn.Module"),
        ("torchvision:resnet_50", {}, "did you mean 'resnet50'"),
        ("torchvision:fasterrcnn_resnet50_fpn", {}, "takes an image classifier"),
        ("resnet50", {}, "such as 'timm/resnet50.a1_in1k'"),
        ("lenet5", {}, "did you mean 'lenet'"),
        ("lenet", {}, "needs --weights"),
        ("absent.safetensors", {}, "no weights file"),
        ("./no/such/folder", {}, "neither a folder nor"),
        ({}, {}, "not dict"),
    ],
)
def test_refusals(name, given, cause):
    with pytest.raises(UnshiftError, match=cause):
        load(name, **given)
