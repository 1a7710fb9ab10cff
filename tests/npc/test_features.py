"""Tuning a model that is no classifier, by one module's output."""

import pytest
import torch
from torch import nn

import unshift
from tests.npc.helpers import MEAN, STD, Net, pictures
from unshift import UnshiftError


class Detector(nn.Module):
    """As torchvision's, it returns a list with any number of boxes for each image."""

    def __init__(self):
        super().__init__()
        self.backbone, self.boxes, self.unused = Net(), nn.Conv2d(12, 4, 1), nn.Identity()
        self.backbone.head = nn.Identity()

    def forward(self, images):
        rows = self.boxes(self.backbone(images)).flatten(2).mT
        return [{"boxes": each[each[:, 0] > each[:, 1]]} for each in rows]


@pytest.fixture(scope="module")
def detector():
    torch.manual_seed(0)
    model = Detector().eval()
    return model, unshift.calibrate(model, pictures(64), mean=MEAN, std=STD)


@torch.no_grad()
def test_a_detector_is_tuned_by_its_backbone(detector, tmp_path):
    model, calibration = detector
    unshift.tune(model, calibration, pictures(300), shifts=["contrast"], steps=60, features="backbone").save(
        tmp_path / "tuned.safetensors"
    )
    tuned = unshift.Calibration.load(tmp_path / "tuned.safetensors")
    assert "output of backbone" in tuned.tuning.summary()
    assert not model.backbone._forward_hooks

    seen, clean = [], pictures(100, seed=5)
    faded = 0.3 * clean + 0.7 * clean.mean((2, 3), keepdim=True)
    with model.backbone.register_forward_hook(lambda module, inputs, output: seen.append(output)):
        answers = [model(clean), model(faded), unshift.NPC(model, tuned)(faded)]
    assert [len(each) for each in answers] == [100] * 3
    assert (seen[2] - seen[0]).norm() < 0.8 * (seen[1] - seen[0]).norm()


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (None, "pass features="),
        ("backbon", "nearest names are backbone"),
        ("third", "nearest names are backbone.third"),
        ("unused", "never calls"),
    ],
)
def test_the_user_is_told_what_to_pass(detector, features, message):
    with pytest.raises(UnshiftError, match=message):
        unshift.tune(*detector, pictures(40), steps=10**9, features=features)
