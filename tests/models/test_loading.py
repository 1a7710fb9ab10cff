import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from unshift import UnshiftError
from unshift.data.preprocessing import Preprocessing
from unshift.models.loading import count_outputs, load_classifier

TINY = "tests.models.test_loading:tiny"
GIVEN = {"mean": [0.5], "std": [0.25], "size": (8, 8)}


def tiny():
    return nn.Sequential(nn.Conv2d(3, 2, 5), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def without_a_head():
    return nn.Conv2d(3, 2, 1)


def test_a_factory_in_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "my_own_net.py").write_text("from tests.models.test_loading import tiny as build")
    monkeypatch.chdir(tmp_path)
    before = torch.get_rng_state()
    classifier = load_classifier("my_own_net:build", **GIVEN)
    assert classifier.preprocessing == Preprocessing(size=(8, 8), mean=[0.5] * 3, std=[0.25] * 3)
    assert not classifier.module.training
    assert torch.equal(torch.get_rng_state(), before)


def test_flags_override_the_recorded_preprocessing():
    recorded = Preprocessing(size=(16, 16), short_side=20, mean=[0.1] * 3, std=[0.2] * 3)
    assert load_classifier(TINY, recorded=recorded).preprocessing == recorded
    expected = Preprocessing(size=(32, 32), short_side=40, mean=[0] * 3, std=[0.2] * 3)
    assert load_classifier(TINY, recorded=recorded, size=(32, 32), mean=[0]).preprocessing == expected


def test_torchvision_with_a_head_of_ones_own(tmp_path):
    own = torchvision.models.squeezenet1_1(num_classes=5).eval()
    save_file(own.state_dict(), tmp_path / "own.safetensors")
    with pytest.warns(UserWarning, match="does not say how its input is prepared"):
        classifier = load_classifier("torchvision:squeezenet1_1", tmp_path / "own.safetensors")
    images = torch.rand(1, 3, 64, 64)
    assert torch.equal(classifier.module(images), own(images))
    assert (count_outputs(classifier), classifier.classes, classifier.preprocessing.short_side) == (5, None, 256)


@pytest.mark.parametrize(
    ("name", "given", "cause"),
    [
        (TINY, {}, "give --size, --mean and --std"),
        (TINY, GIVEN | {"size": (2, 2)}, r"cannot take an image of shape \(3, 2, 2\)"),
        (TINY, GIVEN | {"size": (10**6, 8)}, "size.*4096"),
        (TINY, GIVEN | {"std": [0]}, "std.*greater than 0"),
        (TINY, GIVEN | {"mean": [0, 0]}, "one entry for each channel"),
        ("tests.models.test_loading:without_a_head", GIVEN, "not one row of scores"),
        ("tests.models.test_loading:absent", GIVEN, "no attribute 'absent'"),
        ("no_such_module:build", GIVEN, "No module named"),
        ("builtins:dict", GIVEN, "must return a torch.nn.Module"),
        ("torchvision:resnet_50", {}, "did you mean 'resnet50'"),
        ("resnet50", {}, "such as 'timm/resnet50.a1_in1k'"),
        ("lenet5", {}, "did you mean 'lenet'"),
        ("lenet", {}, "needs --weights"),
        ("absent.safetensors", {}, "no weights file"),
        ("./no/such/folder", {}, "neither a folder nor"),
    ],
)
def test_refusals(name, given, cause):
    with pytest.raises(UnshiftError, match=cause):
        load_classifier(name, **given)
