"""Whatever `Model.save` writes gives the same answers after loading."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from tests.models.nets import GIVEN, assert_same_function
from unshift.loading import load
from unshift.models.model import Model
from unshift.models.resnet20 import ResNet20
from unshift.modules import shadow

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


class Squared(nn.Module):
    def forward(self, weight):
        return weight * weight.abs()


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        self.one, self.two, self.fc = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3)
        self.head = None

    def forward(self, images):
        features = self.two(self.one(self.norm(self.conv(images)).mean((2, 3))).tanh())
        return self.fc(features) if self.head is None else self.head[0](features)


SHARING = {
    "layer": lambda net: setattr(net, "two", net.one),
    "weight": lambda net: setattr(net.two, "weight", net.one.weight),
    "transposed": lambda net: setattr(net.two, "weight", nn.Parameter(net.one.weight.detach().T)),
    "unused name": lambda net: setattr(net, "classifier", net.fc),
    "used name": lambda net: setattr(net, "head", nn.Sequential(net.fc)),
}
PARAMETRISING = [
    lambda layer: prune.l1_unstructured(layer, "weight", 0.4),
    lambda layer: prune.l1_unstructured(layer, "bias", 1),
    nn.utils.weight_norm,
    nn.utils.spectral_norm,
    parametrizations.weight_norm,
    parametrizations.spectral_norm,
    lambda layer: parametrize.register_parametrization(layer, "weight", Squared()),
]
NAMES = st.sampled_from(["conv", "one", "two", "fc"])
CHANGES = st.dictionaries(NAMES, st.sampled_from(PARAMETRISING), max_size=2)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    sharing=st.lists(st.sampled_from(list(SHARING)), max_size=2, unique=True),
    built_with=CHANGES,
    replaced=st.sets(NAMES, max_size=2),
    later=CHANGES,
    outputs=st.sampled_from([3, 5]),
    seed=st.integers(0, 100),
)
def test_any_saved_model_gives_the_same_answers(tmp_path_factory, sharing, built_with, replaced, later, outputs, seed):
    def parametrise(net, changes):
        for name, change in changes.items():
            if set(net.get_submodule(name).state_dict()) == {"weight", "bias"}:
                change(net.get_submodule(name))

    def build():
        net = Layers()
        for name in sharing:
            SHARING[name](net)
        parametrise(net, built_with)
        return net

    # As adapting does: other layers under one of their names, and other values everywhere.
    torch.manual_seed(seed)
    net, fresh = build(), Layers()
    fresh.fc = nn.Linear(4, outputs)
    for name in replaced:
        net.set_submodule(name, fresh.get_submodule(name))
    parametrise(net, later)
    for tensor in (*net.parameters(), net.norm.running_mean):
        nn.init.normal_(tensor)
    path = tmp_path_factory.getbasetemp() / "round-trip"
    load(Layers(), **GIVEN).replace(module=net.eval()).save(path)

    callers = build().eval()
    before = copy.deepcopy(shadow(callers))
    for source in (callers, "tests.models.test_round_trip:BUILD"):
        globals()["BUILD"] = build
        assert_same_function(load(source, weights=path), net, tolerance=1e-4)
    assert_same_function(callers, before)


@pytest.mark.parametrize("change", PARAMETRISING)
def test_a_named_architecture_that_was_parametrised_later_opens_alone(change, tmp_path):
    net = ResNet20(3, 3).eval()
    change([layer for layer in net.modules() if isinstance(layer, nn.Linear)][-1])
    Model("resnet20", net, load(net, **GIVEN).preprocessing).save(tmp_path / "model.safetensors")
    assert_same_function(load(tmp_path / "model.safetensors"), net)


def test_masks_and_ties_stay_where_the_file_has_them(tmp_path):
    def build():
        SHARING["weight"](net := Layers())
        prune.l1_unstructured(net.fc, "weight", 0.5)
        return net

    load(saved := build(), **GIVEN).save(tmp_path / "ours")
    save_file({name: tensor.clone() for name, tensor in saved.state_dict().items()}, tmp_path / "theirs")
    for file in ("ours", "theirs"):
        module = load(build(), weights=tmp_path / file, **GIVEN).module
        assert torch.equal(module.fc.weight_mask, saved.fc.weight_mask)
        assert module.one.weight is module.two.weight
