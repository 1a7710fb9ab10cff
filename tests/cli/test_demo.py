import json

import huggingface_hub
import torch
from PIL import Image
from torch import nn
from unshift.demo.comparison import compare

from tests.cli.helpers import refusal, succeed
from unshift.corruptions import SUITES
from unshift.data.preprocessing import Preprocessing
from unshift.demo import photos
from unshift.demo.picture import PICTURE
from unshift.models.model import Model


class Always(nn.Module):
    def __init__(self, answer):
        super().__init__()
        self.answer = answer

    def forward(self, images):
        return torch.eye(1000)[[self.answer] * len(images)]


def test_every_photo_is_installed_and_scored_by_its_own_classes():
    small = Preprocessing(size=(16, 16), mean=[0] * 3, std=[1] * 3)
    models = {name: Model(name, Always(answer), small) for name, answer in (("tabby", 281), ("tench", 0))}
    trials = compare(models, photos.PHOTOS)
    assert len(trials) == len(photos.PHOTOS) * (1 + 15 * 3)
    assert {trial.photo.subject for trial in trials if trial.right("tabby")} == {"cat"}
    assert not any(trial.right("tench") for trial in trials)


def test_the_real_model_with_its_ready_calibration(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "PHOTOS", photos.PHOTOS[:1])
    summary = json.loads(succeed("demo", "-o", tmp_path / "demo.png", "--json").stdout)
    assert list(summary["accuracy"]) == ["clean", *SUITES["imagenet"].test, "all corrupted"]
    assert summary["accuracy"]["clean"] == {"images": 1, "plain": 1, "corrected": 1}
    assert Image.open(tmp_path / "demo.png").height > 1000
    assert PICTURE.recognises(tmp_path / "demo.png")


def test_a_photo_is_not_replaced(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "photo.png")
    assert "would replace" in refusal("demo", "-o", tmp_path / "photo.png")


def test_without_the_network(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    assert "network" in refusal("demo", "-o", tmp_path / "demo.png")
