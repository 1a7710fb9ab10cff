import json

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn

import unshift
from tests.adaptation.blobs import CLASSES, LABELS, accuracy, build, model, pictures, trained
from tests.cli.helpers import succeed
from unshift.adaptation import adapt, conclusion
from unshift.adaptation.new_classes import with_more_classes

FEW = {str(index): CLASSES[LABELS[index]] for index in range(20)}


def junk(count, seed):
    """Glaring noise, of which the plain model is very sure."""
    cells = np.random.default_rng(seed).integers(2, size=(count, 13, 13, 3), dtype=np.uint8) * 255
    return [Image.fromarray(each).resize((52, 52), Image.Resampling.NEAREST) for each in cells]


@torch.no_grad()
def confidence(each, images):
    return each.task.confidence(each.logits(each.preprocess(images)))


@pytest.mark.parametrize("source", [False, True])
def test_junk_is_found_from_a_few_labels_and_gets_a_flat_answer(source):
    labels = FEW | {"160": "(none)", "161": "(None)", "162": "(none)"}
    old = {"source": pictures(seed=0, shifted=False), "source_labels": [CLASSES[each] for each in LABELS]}
    result = adapt(
        model(), pictures() + junk(28, 0), target_labels=labels, teacher=None, epochs=4, **old if source else {}
    )
    assert result.outliers == [str(index) for index in range(160, 188)]
    assert accuracy(result.model) > 0.9

    real, other = (confidence(result.model, each) for each in (pictures(seed=9), junk(40, 1)))
    before = torch.cat([confidence(model(), each) for each in (pictures(seed=9), junk(40, 1))])
    truth = [1] * len(real) + [0] * len(other)
    assert roc_auc_score(truth, torch.cat([real, other])) > max(0.9, roc_auc_score(truth, before))
    unsure = json.loads(json.dumps(result.to_dict()))["unsure"]
    assert (real >= unsure["below"]).float().mean() == pytest.approx(unsure["kept"], abs=0.15)
    assert f"--unsure-below {unsure['below']:g} marks" in str(result)
    assert "Images of no class" in result._repr_html_()


def test_calibration_changes_the_confidence_and_no_answer(monkeypatch):
    result = adapt(model(), pictures(), target_labels=FEW, teacher=None, epochs=2)
    monkeypatch.setattr(conclusion, "calibrate_confidence", lambda *_: None)
    raw = adapt(model(), pictures(), target_labels=FEW, teacher=None, epochs=2).model
    inputs, expected = raw.preprocess(pictures(seed=9)), result.to_dict()["expected_accuracy"]["after"]["estimate"]
    assert raw.logits(inputs).argmax(1).equal(result.model.logits(inputs).argmax(1))
    now, then = (abs(confidence(each, pictures(seed=9)).mean() - expected) for each in (result.model, raw))
    assert now < min(0.04, then)
    assert result.outliers == []


@pytest.mark.parametrize(("outputs", "only_new"), [(3, False), (3, True), (1, False)])
def test_a_new_class_is_learnt_from_five_labels(outputs, only_new, teacher, tmp_path):
    own = max(2, outputs)
    before, truth = model(trained(outputs=outputs), CLASSES[:own]), LABELS % (own + 1)
    labels = {str(at): CLASSES[truth[at]] for at in range(5 * (own + 1)) if truth[at] == own or not only_new}
    with pytest.raises(unshift.UnshiftError, match="or pass --add-classes"):
        adapt(before, pictures(truth), target_labels=labels, teacher=None)
    result = adapt(
        before, pictures(truth), target_labels=labels, teacher=teacher, add_classes=True, epochs=10, learning_rate=1e-2
    )
    result.save(tmp_path / "more.safetensors")
    again = unshift.load(build(outputs=outputs), weights=tmp_path / "more.safetensors")
    assert (again.classes, before.classes) == (CLASSES[: own + 1], CLASSES[:own])
    assert accuracy(again, torch.full((40,), own)) > 0.85
    assert accuracy(again, truth) > 0.85


def test_more_outputs_alone_change_no_answer():
    before = model(nn.Sequential(trained(), nn.Softmax(1)))
    inputs, after = before.preprocess(pictures()), with_more_classes(before, ["a", "b"])
    assert after(inputs).shape[1] == 6
    assert after(inputs).argmax(1).equal(before(inputs).argmax(1))
    with pytest.raises(unshift.UnshiftError, match="ends in a sigmoid"):
        with_more_classes(model(nn.Sequential(trained(outputs=1), nn.Sigmoid()), CLASSES[:2]), ["a"])


def test_the_help_keeps_addas_flags_apart():
    usual, _, adda = succeed("adapt", "--help").stdout.partition("\nADDA, and a LeNet for it:\n")
    assert "--add-classes" in usual
    assert ("--refine-steps" in usual, "--refine-steps" in adda, "--seed" in adda) == (False, True, False)
