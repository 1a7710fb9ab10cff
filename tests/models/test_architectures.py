"""Stock architectures are built as their weights were."""

import json
import re

import pytest
import timm
import torch
import torchvision

from tests.models.nets import assert_same_function
from tests.models.test_hub import save_timm
from unshift import UnshiftError
from unshift.loading import load

HALF = {"mean": 0.5, "std": 0.5}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "last.pt"


@pytest.mark.filterwarnings("ignore:These weights")
@pytest.mark.parametrize("name", ["test_vit", "test_vit2", "deit_tiny_distilled_patch16_224"])
def test_a_timm_vit_has_the_size_of_its_weights(name, path, tmp_path):
    tuned = timm.create_model(name, img_size=48, num_classes=3)
    torch.save({"model": tuned.state_dict()}, path)
    (model := load(f"timm/{name}", weights=path)).save(tmp_path / "saved.safetensors")
    for each in (model, load(tmp_path / "saved.safetensors")):
        assert each.preprocessing.size == (48, 48)
        assert_same_function(each, tuned, 48)


def test_one_that_is_not_square_needs_its_size(path):
    tuned, images = timm.create_model("test_vit", img_size=(32, 48)).eval(), torch.randn(2, 3, 32, 48)
    torch.save(tuned.state_dict(), path)
    with pytest.raises(UnshiftError, match=r"pos_embed has shape.*give the --size"):
        load("timm/test_vit", weights=path, **HALF)
    torch.testing.assert_close(load("timm/test_vit", weights=path, size=(32, 48), **HALF)(images), tuned(images))


@pytest.mark.parametrize("side", [28, 518])
def test_torchvisions_vit_has_the_size_of_its_weights(side, path, monkeypatch):
    real = torchvision.models.vision_transformer.VisionTransformer
    small = {"num_layers": 1, "num_heads": 1, "hidden_dim": 4, "mlp_dim": 4}
    monkeypatch.setattr(torchvision.models.vision_transformer, "VisionTransformer", lambda **own: real(**own | small))
    tuned = torchvision.models.vit_h_14(image_size=side, num_classes=3)
    torch.nn.init.normal_(tuned.heads.head.weight)
    torch.save(tuned.state_dict(), path)
    model = load("torchvision:vit_h_14", weights=path, **HALF)
    assert model.preprocessing.size == (side, side)
    assert_same_function(model, tuned, side)


@pytest.mark.parametrize(
    ("name", "heads", "rescales"),
    [("googlenet", False, True), ("googlenet", True, False), ("inception_v3", False, False)],
)
def test_inception_asks_whether_it_rescales_and_remembers(name, heads, rescales, path, tmp_path):
    own = torchvision.models.get_model(
        name, num_classes=3, aux_logits=heads, transform_input=rescales, init_weights=False
    )
    torch.save(own.state_dict(), path)
    with pytest.raises(UnshiftError, match="whether the model rescales") as question:
        load(f"torchvision:{name}", weights=path)
    answer = re.search(rf"\S+={str(rescales).lower()}", str(question.value))[0]
    (model := load(answer, weights=path, size=80, **HALF)).save(tmp_path / "saved.safetensors")
    assert_same_function(model, own, 80)
    assert model.module.transform_input == load(tmp_path / "saved.safetensors").module.transform_input == rescales


def test_a_layer_that_insists_on_its_version(path):
    own = torchvision.models.mnasnet0_5(num_classes=3)
    torch.save(own.state_dict(), path)
    assert_same_function(load("torchvision:mnasnet0_5", weights=path, size=32, **HALF), own, 32)


def test_the_config_beside_the_weights_comes_before_the_stock_one(tmp_path):
    tuned = save_timm(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_args": {"global_pool": "max"}}))
    tuned.global_pool = timm.layers.SelectAdaptivePool2d(pool_type="max", flatten=True)
    assert_same_function(load("timm/test_resnet", weights=tmp_path / "model.safetensors"), tuned, 48)


@pytest.mark.parametrize(
    ("given", "noted", "asked"),
    [
        ({}, {}, "--size, --resize, --mean and --std"),
        ({"size": 32, "resize": 40}, {}, "--mean and --std"),
        ({"size": 32, "resize": 40}, {"mean": [0.1] * 3}, "--std"),
        ({"resize": 200, **HALF}, {}, "--size"),
        ({"mean": 0.1}, {"img_size": 32, "crop_pct": 0.8}, "--std"),
    ],
)
def test_the_warning_asks_only_for_what_is_missing(given, noted, asked, path):
    torch.save({"model": timm.create_model("test_resnet").state_dict(), **noted}, path)
    with pytest.warns(UserWarning, match=f"; give {asked} if"):
        preprocessing = load("timm/test_resnet", weights=path, **given).preprocessing
    if asked == "--std":
        assert (preprocessing.size, preprocessing.short_side, preprocessing.mean) == ((32, 32), 40, (0.1,) * 3)
