"""Site finding on real architectures, with random weights."""

from collections import OrderedDict

import pytest
import timm
import torch
import torchvision
import transformers

import unshift
from unshift.models.task import scores_of
from unshift.sites import Interceptor, find_calls


def transformers_vit():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    return transformers.ViTForImageClassification(transformers.ViTConfig(image_size=64, num_labels=5, **sizes))


def transformers_resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=5)
    return transformers.ResNetForImageClassification(config)


# Each model's factory, image size, number of sites, and channel axis.
ZOO = {
    "resnet50": (torchvision.models.resnet50, 64, 49, 1),
    "timm resnet50": (lambda: timm.create_model("resnet50"), 64, 49, 1),
    "densenet121": (torchvision.models.densenet121, 64, 121, 1),
    "inception_v3": (lambda: torchvision.models.inception_v3(init_weights=False), 107, 94, 1),
    "efficientnet_b0": (lambda: timm.create_model("efficientnet_b0"), 64, 33, 1),
    "mobilenet_v3": (torchvision.models.mobilenet_v3_large, 64, 31, 1),
    "groupnorm resnet": (lambda: timm.create_model("resnet18", norm_layer="groupnorm"), 64, 17, 1),
    "convnext": (lambda: timm.create_model("convnext_atto", conv_mlp=False, ls_init_value=1.0), 64, 12, 3),
    "vit": (lambda: timm.create_model("vit_tiny_patch16_224", img_size=64, depth=3), 64, 3, 2),
    "transformers vit": (transformers_vit, 64, 2, 2),
    "transformers resnet": (transformers_resnet, 64, 7, 1),
}


@pytest.mark.parametrize("name", ZOO)
@torch.no_grad()
def test_every_site_is_found_and_corrected(name):
    factory, size, count, channel_axis = ZOO[name]
    model, images = factory().train(), torch.randn(4, 3, size, size)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0  # random weights give sane activations only with real statistics
    if name != "inception_v3":
        model(images)
    model.eval()
    calibration = unshift.calibrate(model, images[:2])
    assert len(calibration.sites) == count
    assert {targets.layout for targets in calibration.targets.values()} == {(0, channel_axis)}

    plain = model(images[2:])
    for unchanged in (unshift.NPC(model, calibration, strength=0), unshift.PaperNPC(model, calibration, lambda1=0)):
        assert torch.allclose(scores_of(unchanged(images[2:])), scores_of(plain), atol=1e-5)
    corrected = unshift.NPC(model, calibration, strength=0.2)(images[2:])
    assert type(corrected) is type(plain)
    assert scores_of(corrected).isfinite().all()
    assert not torch.equal(scores_of(corrected), scores_of(plain))


def test_a_reused_module_gives_one_site_a_call():
    calls = find_calls(Interceptor(torchvision.models.resnet18()), torch.randn(1, 3, 64, 64))
    assert list(calls)[:4] == ["relu:1", "layer1.0.relu:1", "layer1.0.relu:2", "layer1.1.relu:1"]


def test_an_activation_that_does_not_depend_on_the_images_is_no_site():
    model = timm.create_model("swinv2_tiny_window8_256", img_size=64, depths=(1, 1), num_heads=(3, 6))
    calls = find_calls(Interceptor(model), torch.randn(1, 3, 64, 64))
    assert [layout for name, layout in calls.items() if "cpb_mlp" in name] == [None, None]
    assert sum(layout is not None for layout in calls.values()) == 2


def test_functions_are_watched_only_where_a_model_calls_them():
    assert not Interceptor(torchvision.models.resnet18(), ["relu:1"]).watches_functions
    assert Interceptor(torchvision.models.densenet121(), []).watches_functions


def test_a_transformers_model_takes_its_own_keywords():
    model, images = transformers_vit().eval(), torch.randn(2, 3, 64, 64)
    robust = unshift.NPC(model, unshift.calibrate(model, [{"pixel_values": images}]))
    output = robust(pixel_values=images, labels=torch.tensor([0, 1]))
    assert output.loss > 0
    assert torch.equal(output.logits, robust(images).logits)


def test_a_calibration_follows_modules_that_transformers_has_renamed():
    model, images = transformers_resnet().eval(), torch.randn(2, 3, 64, 64)
    calibration = unshift.calibrate(model, images)
    expected = unshift.NPC(model, calibration, strength=0.2)(images).logits
    stage = model.resnet.encoder.stages[0]
    stage.layers = torch.nn.Sequential(OrderedDict(renamed=stage.layers[0]))
    assert torch.equal(unshift.NPC(model, calibration, strength=0.2)(images).logits, expected)

    model.classifier[1].bias.data += 1
    with pytest.raises(unshift.UnshiftError, match="was made for"):
        unshift.NPC(model, calibration)
