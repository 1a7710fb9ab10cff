import json

import pytest
import torch
import transformers
from torch import nn

from tests.cli.helpers import refusal, succeed
from tests.drift.scenes import PREPROCESSING, build, noisy, pictures, save, scenes
from unshift.drift import check, save_reference
from unshift.drift.reference import FORMAT
from unshift.errors import UnshiftError
from unshift.loading import load


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(3, 12, 3, 2), nn.ReLU())

    def forward(self, images):
        maps = self.backbone(torch.stack(list(images)))
        return [{"boxes": each.flatten()[: 4 * (place + 1)].view(-1, 4)} for place, each in enumerate(maps)]


def segmenter():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Conv2d(16, 2, 1))


def embedder():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten())


def verdicts(subject, reference, **options):
    folders = (scenes()[:40], noisy(scenes()[:40]))
    return [check(subject, pictures(each), reference=reference, **options) for each in folders]


@pytest.mark.parametrize("with_teacher", [True, False])
def test_with_no_model_there_is_a_verdict_and_no_more(with_teacher, teacher, train, tmp_path):
    options = {"teacher": teacher if with_teacher else None}
    save_reference(None, train, saved := tmp_path / "reference.safetensors", **options)
    same, changed = verdicts(None, saved, history=tmp_path / "history.jsonl", **options)
    assert (same.drifted, changed.drifted, changed.accuracy) == (False, True, None)
    changed.save(tmp_path / "check.html")
    with pytest.raises(UnshiftError, match="only the verdict"):
        changed.to_label(3)
    with pytest.raises(UnshiftError, match="made for other weights"):
        verdicts(None, saved, teacher=None if with_teacher else teacher)


@pytest.mark.parametrize(
    ("make", "width"),
    [
        (Detector, 12),
        (segmenter, 16),
        (embedder, 32),
        (lambda: build(1), 8),
        (lambda: torch.jit.script(segmenter()), 16),
    ],
)
def test_a_model_that_is_no_classifier_is_judged_on_its_backbones_features(make, width, train):
    same, changed = verdicts(load(make(), task="none", **PREPROCESSING), train)
    assert (same.drifted, changed.drifted) == (False, True)
    assert same.findings.sample.features.shape == (40, width)


@pytest.mark.parametrize("factory", ["Detector", "segmenter"])
def test_the_command_sees_for_itself_that_it_is_none(factory, train, tmp_path):
    flags = ("--model", f"tests.drift.test_any_model:{factory}", "--size", 24, "--mean", 0.5, "--std", 0.25)
    folder = save(tmp_path, noisy(scenes()[:30]))
    found = json.loads(succeed("check", folder, "--reference", train, *flags, "--json").stdout)
    assert (found["drifted"], found["next_step"]["kind"]) == (True, "review")
    assert "takes an image classifier" in refusal("predict", folder, *flags)


def tiny_detr():
    backbone = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8, 24], depths=[1, 1], out_indices=[2])
    sizes = {"d_model": 8, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "encoder_layers": 1, "decoder_layers": 1}
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=3, **sizes)
    return transformers.DetrForObjectDetection(config), transformers.DetrImageProcessor(
        size={"shortest_edge": 32, "longest_edge": 64}
    )


def tiny_vit():
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    model = transformers.ViTModel(transformers.ViTConfig(image_size=24, patch_size=8, **sizes))
    return model, transformers.ViTImageProcessor(size={"height": 24, "width": 24})


@pytest.mark.parametrize("make", [tiny_detr, tiny_vit])
def test_a_hubs_detector_or_encoder_needs_no_flags(make, train, tmp_path):
    for part in make():
        part.save_pretrained(tmp_path / "model")
    folder, saved = save(tmp_path / "new", noisy(scenes()[:30])), tmp_path / "reference.safetensors"
    arguments = ("--model", tmp_path / "model", "--reference", train, "--save-reference", saved)
    assert succeed("check", folder, *arguments).stdout.startswith("Drift")
    assert FORMAT.read(saved)[0]["features"].shape[1] == 24
