import json
import shutil
from unittest.mock import Mock

import huggingface_hub
import pytest
import timm
import torch
import transformers
from huggingface_hub import errors
from timm.models._hub import save_for_hf

from tests.data.pictures import picture
from tests.models.nets import assert_same_function
from unshift import UnshiftError
from unshift.loading import load
from unshift.models import processors
from unshift.models.hub import from_config, timm_config
from unshift.models.weights import WEIGHTS

PHOTOS = [picture(height=70, width=84), picture(1, 93, 60), picture(2, 64, 71), picture(3, 50, 131)]
SQUARE, CROP = {"height": 32, "width": 32}, {"crop_size": {"height": 32, "width": 32}}


def vit(kind=transformers.ViTForImageClassification, names=("cat", "dog"), **settings):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    return kind(transformers.ViTConfig(**sizes, image_size=32, id2label=dict(enumerate(names)), **settings)).eval()


def save_vit(model, folder, **options):
    model.save_pretrained(folder, **options)
    transformers.ViTImageProcessor(size=SQUARE).save_pretrained(folder)
    return folder


def save_timm(folder, classes=2, settings=None, safe=True, **config):
    settings = {"input_size": (3, 48, 48), "crop_pct": 0.8, "mean": (0.1, 0.2, 0.3)} | (settings or {})
    model = timm.create_model("test_resnet", num_classes=classes, pretrained_cfg_overlay=settings)
    save_for_hf(model, folder, model_config=config, safe_serialization=safe)
    return model


def assert_same_logits(loaded, model):
    images = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(loaded(images).logits, model(images).logits)


def test_no_weights_are_drawn_for_a_file_to_replace():
    for config in (timm_config("test_resnet"), timm_config("test_vit"), vit().config.to_dict()):
        state = from_config("any", config).module.state_dict()
        assert {bool(each.any()) for name, each in state.items() if each.ndim > 1 and "weight" in name} == {False}


@pytest.mark.parametrize("safe", [True, False])
def test_a_timm_folder(safe, tmp_path):
    saved = save_timm(tmp_path, safe=safe, label_names=["a", "b"])
    model = load(tmp_path)
    assert_same_function(model, saved, 48)
    assert (model.name, model.classes) == (tmp_path.name, ["a", "b"])


@pytest.mark.parametrize("settings", [{}, {"crop_mode": "squash"}, {"crop_mode": "squash", "crop_pct": 1.0}])
def test_a_timm_model_gets_timms_pixels(settings, tmp_path):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(save_timm(tmp_path, 2, settings)))
    torch.testing.assert_close(load(tmp_path).preprocess(PHOTOS), torch.stack([transform(each) for each in PHOTOS]))


def test_timms_class_names(tmp_path):
    save_timm(tmp_path / "gaps", 3, label_names={0: "a", 2: "c"})
    assert load(tmp_path / "gaps").classes == ["a", "1", "c"]
    save_timm(tmp_path / "21k", 21843)
    assert load(tmp_path / "21k").classes[7] == timm.data.ImageNetInfo("imagenet-21k-goog").index_to_description(7)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": SQUARE}),
        ("ViT", {"size": SQUARE, "do_rescale": False}),
        ("ViT", {"size": SQUARE, "image_mean": 0.4, "image_std": 0.2}),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
        ("Bit", {"size": {"shortest_edge": 40}, **CROP}),
        ("DeiT", {"size": {"height": 39, "width": 39}, **CROP}),
        ("Beit", {"size": {"height": 40, "width": 40}, "do_center_crop": True, **CROP}),
        ("Levit", {"size": {"shortest_edge": 32}, **CROP}),
        ("EfficientNet", {"size": SQUARE}),
        ("EfficientNet", {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5, "resample": 0}),
        ("PoolFormer", {"size": {"shortest_edge": 32}, **CROP}),
        ("PoolFormer", {"size": SQUARE, **CROP}),
        ("PPLCNet", {"resize_short": 40, **CROP}),
        ("MobileViT", {"size": {"shortest_edge": 36}, **CROP}),
    ],
)
def test_a_processor_is_matched_pixel_for_pixel(kind, settings):
    if not hasattr(transformers, f"{kind}ImageProcessor"):
        pytest.skip(f"this release of transformers has no {kind}")
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    model = load(vit(), size=32, mean=0, std=1).replace(preprocessing=processors.from_transformers(processor, 3))
    photos = PHOTOS[:3] if kind == "PPLCNet" else PHOTOS  # it rounds the long side, where all others cut it
    theirs = torch.cat([processor(each, return_tensors="pt").pixel_values for each in photos])
    assert (model.preprocess(photos) - theirs).abs().mean() < 0.002 * (theirs.max() - theirs.min())


def test_a_processor_that_cannot_be_matched_is_refused(tmp_path):
    vit().save_pretrained(tmp_path)
    transformers.ViTImageProcessor(do_resize=False).save_pretrained(tmp_path)
    with pytest.raises(UnshiftError, match="no image processor whose pixels"):
        load(tmp_path)
    assert load(tmp_path, size=32, mean=0, std=1).classes == ["cat", "dog"]


@pytest.mark.parametrize("layout", ["whole", "sharded", "pickled"])
def test_a_transformers_folder(layout, tmp_path):
    save_vit(saved := vit(), tmp_path, max_shard_size="2KB" if layout == "sharded" else "1GB")
    if layout == "pickled":
        (tmp_path / "model.safetensors").unlink()
        torch.save(saved.state_dict(), tmp_path / "pytorch_model.bin")
    assert (tmp_path / "model.safetensors").exists() == (layout == "whole")
    assert_same_logits(load(tmp_path), saved)
    assert_same_logits(load(vit(), weights=tmp_path, size=32, mean=0, std=1), saved)


@pytest.mark.parametrize("names", [["a", "b"], ["a", "b", "c"]])
def test_a_fine_tuned_vit_as_weights_brings_its_own_names_or_none(names, tmp_path):
    stock, tuned = save_vit(vit(), tmp_path / "stock"), vit(names=names)
    file = save_vit(tuned, tmp_path / "tuned") / "model.safetensors"
    transformers.ViTImageProcessor(size=SQUARE, image_mean=0.25).save_pretrained(file.parent)
    model = load(stock, weights=file)
    assert model.preprocessing.mean == (0.25,) * 3
    assert_same_logits(model, tuned)
    assert model.classes == load(file).classes == names
    assert load(stock, weights=shutil.copy(file, tmp_path / "alone.safetensors"), mean=0.5, std=0.5).classes is None


def test_transformers_weights_of_another_size_say_what_differs(tmp_path):
    stock, other = save_vit(vit(), tmp_path / "stock"), save_vit(vit(patch_size=8), tmp_path / "other")
    with pytest.raises(UnshiftError, match=r"do not fit stock: .*position_embeddings has shape \(1, 17, 8\)"):
        load(stock, weights=other)


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_saved_model_holds_no_path_and_needs_no_folder(library, tmp_path):
    folder = tmp_path / "project"
    save_timm(folder) if library == "timm" else save_vit(vit(), folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"_name_or_path": str(folder)}))
    (model := load(folder, classes="x,y")).save(tmp_path / "saved.safetensors")
    shutil.rmtree(folder)
    assert str(tmp_path).encode() not in (tmp_path / "saved.safetensors").read_bytes()
    again, images = load(tmp_path / "saved.safetensors"), model.preprocess(PHOTOS)
    assert torch.equal(again.logits(images), model.logits(images))
    assert (again.name, again.classes, again.preprocessing) == ("project", ["x", "y"], model.preprocessing)


def test_a_file_of_the_first_format_that_names_a_folder(tmp_path):
    saved = save_timm(tmp_path / "here")
    record = {"architecture": str(tmp_path / "here"), "labels": None}
    record["preprocessing"] = {"size": [8, 8], "mean": [0] * 3, "std": [1] * 3}
    type(WEIGHTS)("weights", 1, WEIGHTS.max_bytes).write(file := tmp_path / "old", saved.state_dict(), record)
    assert load(file).name == "here"
    (tmp_path / "here").rename(tmp_path / "there")
    with pytest.raises(UnshiftError, match="has moved; use --model FOLDER"):
        load(file)
    assert_same_function(load(tmp_path / "there", weights=file), saved)


def test_the_config_gives_the_task(tmp_path):
    assert load(save_vit(vit(problem_type="multi_label_classification"), tmp_path / "a")).task == "multilabel"
    model = load(save_vit(vit(names=["crack"]), tmp_path / "b"))
    assert (model.task, model.classes) == ("binary", ["not crack", "crack"])
    with pytest.raises(UnshiftError, match=r"regression; this takes an image classifier"):
        load(save_vit(vit(names=["age"], problem_type="regression"), tmp_path / "c"))


def test_a_model_without_a_head_does_not_get_a_random_one(tmp_path):
    with pytest.raises(UnshiftError, match="without a trained classification head"):
        load(save_vit(vit(transformers.ViTModel), tmp_path))


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_pickled_model_in_a_folder_is_refused(library, tmp_path):
    save_timm(tmp_path) if library == "timm" else save_vit(vit(), tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(torch.nn.Linear(1, 1), tmp_path / "pytorch_model.bin")
    with pytest.raises(UnshiftError, match="could run code"):
        load(tmp_path)


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
def test_a_damaged_model_folder(file, tmp_path):
    save_timm(tmp_path)
    (tmp_path / file).write_text("{")
    with pytest.raises(UnshiftError, match=r"Cannot load|damaged"):
        load(tmp_path)


OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A mock of the hub's download, for a model with two commits. Gives the model of each."""
    models = {commit: save_timm(tmp_path / commit) for commit in (OLD, NEW)}
    cache = tmp_path / "cache/models--some--model"

    def download(name, file, revision=None):
        commit = {None: NEW, "v1": OLD}.get(revision, revision)
        if commit not in models:
            raise errors.RevisionNotFoundError("404", response=Mock(headers={}))
        (cache / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
        return shutil.copy(tmp_path / commit / file, cache / "snapshots" / commit)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return models


def test_a_pinned_revision(hub):
    assert_same_function(load("some/model"), hub[NEW])
    assert_same_function(load("some/model@v1"), hub[OLD])
    with pytest.raises(UnshiftError, match="has no revision v2"):
        load("some/model@v2")


def test_a_cached_config_is_not_paired_with_newer_weights(hub, tmp_path):
    huggingface_hub.hf_hub_download("some/model", "config.json", revision=OLD)
    (references := tmp_path / "cache/models--some--model/refs").mkdir()
    (references / "main").write_text(OLD)
    assert_same_function(load("some/model"), hub[OLD])


def test_a_gated_model_says_to_log_in(hub, monkeypatch):
    gated = errors.GatedRepoError("401", response=Mock(headers={}))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=gated))
    with pytest.raises(UnshiftError, match=r"gated.*log in"):
        load("some/model")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("timm/resnet50.a1_in1k", "check the name and the network"), ("timm/resnet50.a1_in1", "did you mean")],
)
def test_a_hub_that_cannot_be_reached(name, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UnshiftError, match=cause):
        load(name)
