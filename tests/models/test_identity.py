import pytest
import torch
from torch import nn

import unshift
from tests.models.nets import GIVEN, Net
from unshift.models.identity import model_identity, module_identity
from unshift.models.task import Task


@pytest.fixture
def model():
    net = Net()
    net.register_buffer("scale", torch.ones(3), persistent=False)
    return unshift.load(net, classes="a,b,c", **GIVEN)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.module.fc.weight.data[-1, -1].add_(1e-6),
        lambda model: model.module.body[1].running_var.mul_(2),
        lambda model: model.module.scale.mul_(2),
        lambda model: setattr(model.module.body[1], "eps", 1e-3),
        lambda model: model.module.body.__setitem__(2, nn.GELU()),
        lambda model: setattr(model, "preprocessing", model.preprocessing.model_copy(update={"mean": (0, 0, 0)})),
        lambda model: setattr(model, "preprocessing", model.preprocessing.model_copy(update={"pixel_max": 4095})),
        lambda model: model.classes.reverse(),
        lambda model: setattr(model, "task", Task("multilabel")),
        lambda model: setattr(model, "task", Task(activated=True)),
    ],
)
def test_whatever_changes_an_answer_changes_the_identity(model, change):
    before = model_identity(model)
    change(model)
    assert model_identity(model) != before


def test_a_file_a_name_and_a_memory_layout_do_not(model, tmp_path):
    model.save(tmp_path / "model")
    loaded = unshift.load(model.module, weights=tmp_path / "model").to(memory_format=torch.channels_last)
    assert model_identity(loaded.replace(name="other")) == model_identity(model)
    assert module_identity(loaded.module) == module_identity(model.module)


def test_a_calibration_counts(model):
    one, other = (unshift.load(model, calibration=unshift.calibrate(model, torch.randn(40, 3, 8, 8))) for _ in range(2))
    assert len({model_identity(each) for each in (model, one, other)}) == 3
    assert model_identity(one.plain) == model_identity(model)
