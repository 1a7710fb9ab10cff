import json
import sys

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file

from tests.data.pictures import picture
from unshift import UnshiftError
from unshift.models.loading import load_classifier
from unshift.models.weights import save_classifier

PHOTO = picture(height=70, width=84)  # libraries round an odd margin of the crop differently


def prepared(classifier):
    return classifier.preprocessing.normalise(classifier.preprocessing.fit(np.asarray(PHOTO))[None])


def vit_config():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    return transformers.ViTConfig(**sizes, image_size=32, id2label={0: "cat", 1: "dog"})


@pytest.fixture
def timm_folder(tmp_path):
    settings = {"input_size": [3, 48, 48], "crop_pct": 0.8, "mean": [0.1, 0.2, 0.3], "interpolation": "bicubic"}
    config = {"architecture": "test_resnet", "num_classes": 2, "label_names": ["a", "b"], "pretrained_cfg": settings}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(timm.create_model("test_resnet", num_classes=2).state_dict(), tmp_path / "model.safetensors")
    return tmp_path


def test_a_timm_model_gets_timms_preprocessing(timm_folder):
    classifier = load_classifier(str(timm_folder))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(classifier.module))
    torch.testing.assert_close(prepared(classifier)[0], transform(PHOTO))
    assert classifier.classes == ["a", "b"]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 32, "width": 32}}),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
        ("Bit", {"size": {"shortest_edge": 40}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
def test_a_transformers_model_gets_its_processors_preprocessing(kind, settings, tmp_path):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    processor.save_pretrained(tmp_path)
    transformers.ViTForImageClassification(vit_config()).save_pretrained(tmp_path)
    classifier = load_classifier(str(tmp_path))
    theirs = processor(PHOTO, return_tensors="pt").pixel_values
    assert (prepared(classifier) - theirs).abs().mean() < 0.01
    assert classifier.classes == ["cat", "dog"]

    save_classifier(classifier, tmp_path / "saved.safetensors")
    again = load_classifier(str(tmp_path / "saved.safetensors"))
    assert torch.equal(again.module(theirs).logits, classifier.module(theirs).logits)


def test_a_model_without_a_head_does_not_get_a_random_one(tmp_path):
    transformers.ViTModel(vit_config()).save_pretrained(tmp_path)
    with pytest.raises(UnshiftError, match="without a trained classification head"):
        load_classifier(str(tmp_path))


def test_pickled_weights_in_a_model_folder_are_not_opened(timm_folder):
    (timm_folder / "model.safetensors").rename(timm_folder / "pytorch_model.bin")
    with pytest.raises(UnshiftError, match="pickled weights are never opened"):
        load_classifier(str(timm_folder))


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
def test_a_damaged_model_folder(file, timm_folder):
    (timm_folder / file).write_text("{")
    with pytest.raises(UnshiftError, match="Cannot load"):
        load_classifier(str(timm_folder))


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    transformers.ViTForImageClassification(vit_config()).save_pretrained(tmp_path)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UnshiftError, match=r"pip install.*\[transformers\]"):
        load_classifier(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("timm/resnet50.a1_in1k", "check the name and the network"), ("timm/resnet50.a1_in1", "did you mean")],
)
def test_a_hub_that_cannot_be_reached(name, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UnshiftError, match=cause):
        load_classifier(name)
