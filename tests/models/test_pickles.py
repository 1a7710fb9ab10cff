"""Checkpoints that hold more than tensors, and damaged ones."""

import os
import pickle
import re
from collections import deque
from dataclasses import dataclass

import pytest
import safetensors.torch
import torch
from torchvision import transforms
from torchvision.transforms import v2

from tests.data.pictures import picture
from tests.models.nets import GIVEN, NET, Net, assert_same_function
from tests.models.test_hub import save_vit, vit
from unshift import UnshiftError
from unshift.loading import load


@dataclass
class Settings:
    classes: list


class Log(dict):
    """torch's restricted unpickler fills no dict of another class."""


class Rebuilt:
    def __reduce__(self):
        return Rebuilt, ()


class Image(torch.Tensor):
    pass


@pytest.fixture
def path(tmp_path):
    return tmp_path / "last.pt"


@pytest.mark.parametrize("zipped", [True, False])
def test_a_dict_around_a_whole_model_and_objects_of_any_class(path, zipped):
    net = Net()
    net.register_buffer("scratch", torch.ones(3), persistent=False)
    checkpoint = {
        "model": net if zipped else net.state_dict(),
        "settings": Settings(list("abc")),
        "recent": deque([0.3], 5),
        "kind": Settings,
    }
    checkpoint["optimizer"] = torch.optim.Adam(net.parameters())
    torch.save(checkpoint, path, _use_new_zipfile_serialization=zipped)
    model = load(NET, weights=path, **GIVEN)
    assert_same_function(model, net)
    assert model.classes == list("abc")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "steps",
    [
        lambda t: [
            t.Resize(20, t.InterpolationMode.BICUBIC),
            t.CenterCrop(16),
            t.ToTensor(),
            t.Normalize([0.4], [0.2]),
        ],
        lambda t: [t.Resize((12, 16)), t.ToTensor()],
        lambda _: [
            v2.Resize(20),
            v2.CenterCrop(16),
            v2.ToImage(),
            v2.ToDtype(torch.float32, True),
            v2.Normalize([0.4], [0.2]),
        ],
    ],
)
def test_a_compose_gives_the_preprocessing(steps, path):
    steps = steps(transforms)
    validation = (v2 if isinstance(steps[0], v2.Resize) else transforms).Compose(steps)
    training = transforms.Compose([transforms.RandomResizedCrop(8), transforms.ToTensor()])
    torch.save({"model": Net().state_dict(), "train": training, "val": validation}, path)
    torch.testing.assert_close(load(NET, weights=path).preprocess([picture()])[0], validation(picture()))


def test_a_compose_with_other_steps_gives_its_statistics_alone(path):
    steps = [transforms.Resize((8, 8)), transforms.Pad(2), transforms.ToTensor(), transforms.Normalize([0.4], [0.2])]
    torch.save({"model": Net().state_dict(), "transform": transforms.Compose(steps)}, path)
    with pytest.raises(UnshiftError, match=r"Nothing says how.*; give --size\.$"):
        load(NET, weights=path)
    assert load(NET, weights=path, size=12).preprocessing.mean == (0.4,) * 3


@pytest.mark.parametrize(
    ("content", "protocol"),
    [
        (lambda net: net, 2),
        (lambda net: net, 4),
        (lambda net: {"model": net.state_dict(), "epoch": 3}, 4),
        (lambda net: {"model": net, "log": Log(loss=1)}, 2),
        (lambda net: {"run": {"weights": net.state_dict(), "hook": Rebuilt()}}, 2),
        (lambda net: {"model": net.state_dict(), "example": torch.ones(1).as_subclass(Image)}, 2),
    ],
)
def test_the_line_that_a_refusal_offers_works_on_that_file(content, protocol, path, monkeypatch):
    torch.save(content(net := Net()), path, pickle_protocol=protocol)
    with pytest.raises(UnshiftError, match="could run code") as refusal:
        load(NET, weights=path, **GIVEN)
    line, converted = re.search(r"convert it with (.*'(\S+)'\))\.$", str(refusal.value)).groups()
    monkeypatch.chdir(path.parent)
    exec(line, {"torch": torch, "safetensors": safetensors})
    assert_same_function(load(Net(), weights=converted, **GIVEN), net)


@pytest.mark.parametrize("saved", ["system call", "built-in call", "bare pickle"])
def test_a_pickle_that_calls_a_function_is_refused_and_nothing_in_it_runs(saved, tmp_path, path):
    class MakesAFile:
        def __reduce__(self):
            made = str(tmp_path / "made")
            return (exec, (f"open({made!r}, 'w')",)) if saved == "built-in call" else (os.mkdir, (made,))

    if saved == "bare pickle":
        path.write_bytes(pickle.dumps(MakesAFile()))
    else:
        torch.save({"model": Net().state_dict(), "note": MakesAFile()}, path)
    with pytest.raises(UnshiftError, match=r"could run code.*state_dict\(\)") as refusal:
        load(NET, weights=path, **GIVEN)
    assert "\n" not in str(refusal.value)
    assert not (tmp_path / "made").exists()


def zero(path, tensor):
    content, values = path.read_bytes(), tensor.detach().numpy().tobytes()
    path.write_bytes(content.replace(values, bytes(len(values))))


def test_a_zeroed_stretch_is_refused_wherever_it_changes_the_weights(path):
    torch.save((net := Net()).state_dict(), path)
    content, refused = path.read_bytes(), 0
    for start in range(0, len(content), 128):
        path.write_bytes(content[:start] + bytes(len(content[start : start + 128])) + content[start + 128 :])
        try:
            assert_same_function(load(NET, weights=path, **GIVEN), net)
        except UnshiftError as error:
            refused += "damaged" in str(error)
    assert refused > 0.9 * len(content) / 128


def test_a_zeroed_stretch_in_a_transformers_folder(tmp_path):
    save_vit(model := vit(), tmp_path).joinpath("model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    zero(tmp_path / "pytorch_model.bin", model.classifier.weight)
    with pytest.raises(UnshiftError, match="does not match its checksums"):
        load(tmp_path)


def test_a_file_that_was_saved_without_checksums(path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save((net := Net()).state_dict(), path)
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same_function(load(NET, weights=path, **GIVEN), net)
