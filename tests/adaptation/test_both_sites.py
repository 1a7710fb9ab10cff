"""`adapt` with a source, the student of a pretrained model, and heads of every kind."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn.functional import linear, normalize
from torch.nn.utils import parametrizations, prune

from tests.adaptation.blobs import CLASSES, LABELS, accuracy, blobs, model, pictures, trained
from tests.adaptation.shapes import same_weights
from unshift.adaptation import adapt, candidates, search, student
from unshift.adaptation.lesson import Lesson
from unshift.adaptation.old_site import Source
from unshift.adaptation.sites import Restyling, relative_size
from unshift.data.preprocessing import Preprocessing
from unshift.data.sources import open_images
from unshift.evidence.choice import OldSite
from unshift.evidence.domain import read_domain
from unshift.loading import load
from unshift.models.network import Network

CODES = ["c0", "c1", "c2", "c3"]
FEW = {row: CLASSES[LABELS[row]] for row in range(16)}


def source(labels=LABELS, classes=CODES):
    return {"source": pictures(labels, 0, shifted=False), "source_labels": [classes[each] for each in labels]}


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, nn.Identity])
@pytest.mark.parametrize("taught", [True, False], ids=["teacher", "no teacher"])
def test_one_model_serves_both_sites_without_names_or_labels(taught, norm, teacher):
    before = model(trained(norm), CODES)
    result = adapt(before, pictures(), teacher=teacher if taught else None, epochs=6 if taught else 24, **source())
    assert "trained on both sites" in str(result)
    assert accuracy(before) < 0.8 < 0.9 < accuracy(result.model)
    assert accuracy(result.model, shifted=False) > 0.97
    assert min(result.to_dict()["source_accuracy"].values()) > 0.9
    assert str(result).startswith("Do not ship it yet")
    assert "it may be much worse" in str(result)
    assert same_weights(before.module, trained(norm))


@pytest.mark.parametrize("momentum", [0.001, None])
def test_batch_norm_follows_the_student_whatever_its_momentum_and_keeps_that(momentum, teacher):
    def norms(module):
        return [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]

    usual, slow = (model(deepcopy(trained(nn.BatchNorm2d)), CODES) for _ in range(2))
    for layer in norms(slow.module):
        layer.momentum = momentum
    one, other = (adapt(each, pictures(), teacher=teacher, epochs=3, **source()).model for each in (usual, slow))
    assert same_weights(one.module, other.module)
    assert not same_weights(one.module, usual.module)
    assert {layer.momentum for layer in norms(other.module)} == {momentum}


def test_labels_make_it_a_model_to_ship():
    result = adapt(model(), pictures(), teacher=None, target_labels=FEW, epochs=3, **source(classes=CLASSES))
    assert str(result).startswith("Ship it: it is better on the new images, with no clear loss at the old site.")
    assert "So few could hide a loss of" in str(result)
    assert min(accuracy(result.model), accuracy(result.model, shifted=False)) > 0.95


def test_with_labels_the_teacher_is_distilled_at_both_sites_from_the_source_images_that_it_saw(teacher, monkeypatch):
    def stop(stage, steps, advance):
        raise KeyboardInterrupt(stage)

    monkeypatch.setattr(student.Student, "train", stop)
    monkeypatch.setattr("unshift.adaptation.old_site._EXAMPLES", 40)
    with pytest.raises(KeyboardInterrupt) as stopped:
        adapt(model(), pictures(), teacher=teacher, target_labels=FEW, **source(classes=CLASSES))
    stage = stopped.value.args[0]
    seen = stage.source.embeddings.any(1)
    vectors, classes = stage.source.embeddings[seen], torch.as_tensor(LABELS)[seen]
    assert (len(vectors), bool(stage.target.embeddings.any(1).all())) == (40, True)
    assert classes[(vectors @ vectors.T).fill_diagonal_(-1).argmax(1)].equal(classes)
    assert stage.target.embeddings.shape[1] == vectors.shape[1]


def test_mixed_precision_reads_nearly_the_same_features_and_leaves_the_head_exact():
    plain = model()
    network = Network(plain.module[:-1], plain.module[-1])
    domain = read_domain(open_images(pictures()), plain.preprocessing)
    exact, quick = (replace(domain, bfloat16=each).read(network) for each in (False, True))
    assert 0 < (quick.features - exact.features).norm() < 0.05 * exact.features.norm()
    assert quick.logits.allclose(network.classifier(quick.features), atol=1e-5)


def test_a_new_mix_of_classes_is_no_reason_to_change_the_model(teacher):
    skewed = (LABELS == 0).long()
    assert adapt(model(classes=CODES), pictures(skewed, shifted=False), teacher=teacher, **source()).method == "plain"
    assert adapt(model(classes=CODES), pictures(skewed, shifted=False), teacher=teacher).method == "plain"


def test_a_model_that_costs_the_old_site_is_not_chosen():
    other_way = {row: CLASSES[(LABELS[row] + 1) % 4] for row in range(80)}
    labelled = {"teacher": None, "target_labels": other_way, "epochs": 2}
    result = adapt(model(), pictures(shifted=False), **labelled, **source(classes=CLASSES))
    assert accuracy(result.model, shifted=False) > 0.8


def test_a_loss_that_the_held_out_images_miss_still_counts(monkeypatch):
    def worse_on_the_learnt(old_site, network, among, bfloat16):
        before, after = compare(old_site, network, among, bfloat16)
        return OldSite(before, after & (old_site.held_out[among] | (torch.arange(len(after)) % 8 > 0)))

    compare, given = Source._compare, {"teacher": None, "target_labels": FEW, "epochs": 3, **source(classes=CLASSES)}
    monkeypatch.setattr(Source, "_compare", worse_on_the_learnt)
    chosen, forced = (adapt(model(), pictures(), method=method, **given) for method in ("auto", "self-training"))
    assert (chosen.method, "did worse on the source" in str(chosen)) == ("plain", True)
    assert str(forced).startswith("Do not ship it to the old site")
    assert "On all the source images it falls from 100% to 8" in str(forced)
    assert forced.to_dict()["source_accuracy"]["after"] > 0.95


def test_a_source_without_a_class_is_named_and_the_class_is_kept(teacher):
    result = adapt(model(), pictures(), teacher=teacher, epochs=3, **source(LABELS[LABELS != 2], CLASSES))
    assert "no image of 'blue'" in str(result)
    assert accuracy(result.model) > 0.9


def test_a_source_that_overlaps_the_target_is_named(teacher):
    given = source()
    mixed = adapt(model(classes=CODES), pictures() + given["source"][:20], teacher=teacher, epochs=6, **given)
    assert "20 images are in both" in str(mixed)
    assert accuracy(mixed.model) > 0.9
    same = adapt(model(classes=CODES), given["source"], teacher=teacher, **given)
    assert (same.method, "160 images are in both" in str(same)) == ("plain", True)


@pytest.mark.parametrize("with_source", [False, True])
def test_a_pretrained_student_is_judged_on_images_that_it_never_learnt(with_source, teacher, monkeypatch):
    drawn, draw = set(), Lesson.draw

    def noting(lesson, count, size):
        rows = draw(lesson, count, size)
        drawn.update(rows.flatten().tolist() if len(lesson.domain) == len(LABELS) else ())
        return rows

    monkeypatch.setattr(student, "is_large", lambda *_: True)
    monkeypatch.setattr(Lesson, "draw", noting)
    before, images = model(), pictures()
    result = adapt(before, images, teacher=teacher, epochs=3, **source(LABELS[:120], CLASSES) if with_source else {})
    summary = result.to_dict()
    assert [each["chosen"] for each in summary["candidates"]][-1]
    assert len(summary["candidates"]) > 2
    assert accuracy(result.model) > 0.95
    # Without a source, the first layers of a pretrained model stay as they are.
    assert result.model.module[0].weight.equal(before.module[0].weight) != with_source

    keys = open_images(images)
    unlearnt = {row for row in range(len(images)) if keys.key(row) not in result.model.learnt_from}
    assert len(unlearnt) == summary["candidates"][-1]["judged_on"] >= 16
    assert not unlearnt & drawn


def test_a_student_that_went_wrong_is_not_chosen(teacher):
    result = adapt(model(), pictures(), teacher=teacher, epochs=1, learning_rate=1e3)
    assert not result.to_dict()["candidates"][-1]["chosen"]
    assert accuracy(result.model) > 0.9


def test_a_rare_class_does_not_stop_the_student(teacher):
    labels = torch.cat([LABELS[LABELS != 2], torch.tensor([2, 2])])
    result = adapt(model(), pictures(labels), teacher=teacher, epochs=3)
    assert "trained on the new images" in result.to_dict()["candidates"][-1]["description"]
    assert accuracy(result.model) > 0.9


class Cosine(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.directions = nn.Parameter(layer.weight.detach().clone())

    def forward(self, features):
        return 16 * linear(normalize(features), normalize(self.directions))


class TwoNames(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.alias, self.body = module[-1], module[:-1]
        self.head, self.tied = self.alias, self.alias.weight

    def forward(self, images):
        return self.head(self.body(images))


def with_head(change):
    module = trained(nn.Identity)
    module[-1] = change(module[-1])
    return module


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize(
    "build",
    [
        lambda: with_head(parametrizations.weight_norm),
        lambda: with_head(nn.utils.weight_norm),
        lambda: with_head(lambda layer: prune.l1_unstructured(layer, "weight", 0.2)),
        lambda: with_head(Cosine),
        lambda: TwoNames(trained(nn.Identity)),
    ],
    ids=["weight_norm", "old weight_norm", "pruned", "cosine", "two names"],
)
def test_any_head_is_refitted_and_the_file_gives_the_same_answers(build, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "choose", lambda *_: 1)
    before = model(build())
    result = adapt(before, pictures(), teacher=None, target_labels=FEW, method="self-training", epochs=1)
    assert "head refitted" in result.to_dict()["description"]
    assert accuracy(before) < 0.8 < 0.9 < accuracy(result.model)
    result.save(tmp_path / "adapted")
    inputs = before.preprocess(pictures()[:8])
    assert load(build(), weights=tmp_path / "adapted").logits(inputs).allclose(result.model.logits(inputs), atol=1e-4)


def test_identical_frames_with_differing_labels_do_not_break_it():
    frames, labels = pictures()[:1] * 40, {row: CLASSES[row % 4] for row in range(12)}
    summary = adapt(model(), frames, teacher=None, target_labels=labels, epochs=1).to_dict()
    assert summary["expected_accuracy"]["before"]["high"] < 0.8


def test_no_square_matrix_of_fifty_thousand_features_is_made(teacher, monkeypatch):
    def small(whole, matrix, *more):
        assert len(matrix) <= 4096
        return whole(matrix, *more)

    for name in ("eigh", "solve"):
        monkeypatch.setattr(torch.linalg, name, partial(small, getattr(torch.linalg, name)))
    wide = nn.Sequential(nn.Conv2d(3, 19, 1), nn.ReLU(), nn.Flatten(), nn.Linear(19 * 52 * 52, 4))
    labels = {row: CLASSES[LABELS[row]] for row in range(16)}
    result = adapt(model(wide), pictures()[:32], teacher=teacher, target_labels=labels, method="teacher", epochs=1)
    assert len(result.to_dict()["candidates"]) == 3


def test_held_out_images_are_whole_groups_of_common_classes():
    groups = torch.arange(200) // 2
    classes = torch.where(groups < 99, groups % 3, 3)
    held_out = candidates.hold_out(classes, groups, spared=groups < 50)
    assert held_out[::2].equal(held_out[1::2])
    assert (int(held_out.sum()), set(classes[held_out].tolist())) == (20, {0, 1, 2})
    assert not held_out[:100].any()


def test_restyled_images_take_the_other_sites_colours_and_polarity():
    own = 0.7 + 0.02 * torch.rand(64, 3, 24, 24)
    own[..., 10:14, 10:14] = 0.1
    other = (1 - own) * torch.tensor([1.0, 0.5, 0.2])[:, None, None]
    styled = Restyling(own, other)(own)
    assert styled.mean((0, 2, 3)).allclose(other.mean((0, 2, 3)), atol=0.02)
    assert (styled[:, 0, 11, 11] > styled[:, 0, 2, 2]).all()


@pytest.mark.parametrize(("sides", "zoom"), [((52, 52), 1), ((52, 23), 1 / 2.25), ((35, 52), 1.5)])
def test_the_size_of_objects_at_the_other_site_is_found(sides, zoom):
    def domain(side, seed):
        small = torch.nn.functional.interpolate(blobs(LABELS, seed), side, mode="area")
        framed = torch.nn.functional.pad(small, [(52 - side) // 2, (53 - side) // 2] * 2, value=0.4)
        images = [Image.fromarray(each) for each in (255 * framed).byte().permute(0, 2, 3, 1).numpy()]
        return read_domain(open_images(images), Preprocessing(size=(52, 52), mean=(0.5,) * 3, std=(0.25,) * 3))

    coarse = Network(nn.Sequential(nn.AvgPool2d(4), nn.Flatten()), nn.Identity())
    assert relative_size(coarse, domain(sides[0], 0), domain(sides[1], 0)) == zoom
