"""Pseudo-labels, views, schedules and splitting a model, each alone."""

import pytest
import timm
import torch
import torchvision
from torch.nn.functional import one_hot

from tests.adaptation.shapes import LABELS, SOURCE, TARGET
from unshift.adaptation import source
from unshift.adaptation.adda.pseudo_labels import class_floors, pseudo_labels
from unshift.adaptation.adda.schedule import plan
from unshift.adaptation.adda.views import Views, inverted_to_match, safe_views
from unshift.evidence.graph import surest_of_each_class
from unshift.loading import load
from unshift.models.network import joined, split_at_head
from unshift.models.task import scores_of
from unshift.training.stage import rounds

EVEN = class_floors(torch.full((3,), 1 / 3))


def graph_of(labels):
    """Each image's neighbours are ten others of its class."""
    return torch.multinomial((labels[:, None] == labels).float().fill_diagonal_(0), 10)


def test_neighbours_outvote_a_stray():
    truth = torch.arange(300) % 3
    noisy = truth.where(torch.arange(300) % 10 > 0, (truth + 1) % 3)
    assert torch.equal(pseudo_labels(4.0 * one_hot(noisy), graph_of(truth), EVEN)[1], truth)


def test_a_swallowed_class_is_revived():
    truth = torch.arange(300) % 3
    logits = torch.tensor([[5.0, 0, 0], [0, 5, 0], [0, 5, 2]])[truth] + 0.1 * torch.randn(300, 3)
    assert (logits.argmax(1) != 2).all()
    assert (pseudo_labels(logits, graph_of(truth), EVEN)[1] == truth).float().mean() > 0.98


def test_an_absent_class_is_not_invented():
    truth = (torch.arange(300) % 4 > 0).long()
    logits = torch.tensor([[5.0, 0, 0], [0, 5, 2]])[truth] + torch.randn(300, 3) * torch.tensor([0, 0, 0.7])
    assert torch.equal(pseudo_labels(logits, graph_of(truth), EVEN)[1], truth)


def test_a_hard_class_keeps_its_share_of_pseudo_labels():
    confidence, labels = torch.tensor([0.9, 0.4, 0.99, 0.3, 0.95, 0.8]), torch.tensor([0, 2, 0, 2, 0, 0])
    assert sorted(surest_of_each_class(confidence, labels, 0.5).tolist()) == [1, 2, 4]


def test_no_strength_is_no_change():
    torch.testing.assert_close(Views().of_source(SOURCE, TARGET), SOURCE, atol=1e-5, rtol=0)


def test_restyling_gives_the_targets_histogram_and_keeps_the_shape():
    styled = Views(restyle=1).of_source(SOURCE, TARGET[:1]).flatten(1)
    expected = TARGET[:1].flatten(1).sort().values.expand_as(styled)
    torch.testing.assert_close(styled.sort().values, expected)
    assert torch.cosine_similarity(styled - styled.mean(), SOURCE.flatten(1) - SOURCE.mean()).mean() > 0.8


def test_the_source_is_inverted_where_the_target_is():
    mixed = torch.cat([SOURCE[:120], 1 - SOURCE[120:]])
    torch.testing.assert_close(inverted_to_match(TARGET, mixed), SOURCE, atol=1e-3, rtol=0)
    assert inverted_to_match(mixed, SOURCE) is SOURCE


def test_a_change_that_would_destroy_the_class_is_left_out():
    images = SOURCE * 0.1 + LABELS[:, None, None, None] / 4
    views = safe_views(lambda batch: (4 * batch.mean((1, 2, 3))).long(), images, LABELS)
    assert views == Views(zoom=1, turn=1, move=1, tone=1, restyle=0)


def test_a_pretrained_backbone_is_trained_gently():
    model = torchvision.models.resnet18().requires_grad_(False)
    model.fc = torch.nn.Identity()
    plan(model, TARGET, steps=None, refine_steps=None, batch_size=None, learning_rate=None).unfreeze(model)
    assert {name.split(".")[0] for name, weight in model.named_parameters() if weight.requires_grad} == {"layer4"}


@pytest.mark.parametrize("steps", [0, 1, 5, 1000])
def test_rounds_hold_every_step_once(steps):
    cut = rounds(steps, 12, power=2)
    assert [step for each in cut for step in each] == list(range(steps))
    assert all(cut)


def hugging_face_resnet():
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], num_labels=5)
    return transformers.ResNetForImageClassification(config)


@pytest.mark.parametrize(
    ("build", "width"),
    [
        (lambda: timm.create_model("test_resnet"), 96),
        (lambda: timm.create_model("test_vit", img_size=64), 64),
        (hugging_face_resnet, 16),
        (torchvision.models.squeezenet1_1, 1000),  # no linear head, so its logits serve as features
    ],
)
def test_a_model_splits_at_its_head_and_joins_again(build, width):
    model, images = build().eval(), torch.randn(2, 3, 64, 64)
    whole = load(model, size=64, mean=0, std=1)
    network = split_at_head(whole, images)
    assert network.encoder(images).shape == (2, width)
    torch.testing.assert_close(network(images), scores_of(model(images)))
    assert joined(network, whole).module.state_dict().keys() == model.state_dict().keys()


def test_a_head_for_ten_thousand_classes_is_solved_in_one_step(monkeypatch):
    monkeypatch.setattr("sklearn.linear_model.LogisticRegression", None)  # its time grows faster than the classes
    centres, labels = torch.randn(10_000, 64), torch.arange(20_000) // 2
    head = source.fit_head(centres[labels] + 0.3 * torch.randn(20_000, 64), labels.numpy(), False)
    assert (head(centres[:500] + 0.3 * torch.randn(500, 64)).argmax(1) == torch.arange(500)).float().mean() > 0.98
