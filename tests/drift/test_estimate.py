import numpy as np
import pytest

import unshift
from tests.adaptation import blobs
from tests.drift.scenes import CLASSES, LABELS, model, noisy, pictures, scenes
from unshift.drift import check
from unshift.drift.changes import Changes
from unshift.errors import UnshiftError


def holds(accuracy, truth):
    return accuracy.low <= truth <= accuracy.high


def width(accuracy):
    return accuracy.high - accuracy.low


def true_accuracy(subject, images, labels):
    return (subject.logits(subject.preprocess(images)).argmax(1).numpy() == np.asarray(labels)).mean()


def test_the_teacher_sees_what_the_shift_costs_and_labels_narrow_its_range(teacher):
    subject, images = blobs.model(), blobs.pictures()
    truth = true_accuracy(subject, images, blobs.LABELS)
    result = check(subject, images, reference=blobs.pictures(seed=0, shifted=False), teacher=teacher)
    assert truth < 0.8
    assert abs(result.accuracy.estimate - truth) < 0.05
    assert holds(result.accuracy, truth)

    labels = {file: blobs.CLASSES[blobs.LABELS[int(file)]] for file in result.to_label(30)}
    again = check(subject, images, labels=labels, teacher=teacher)
    assert holds(again.accuracy, truth)
    assert width(again.accuracy) < width(result.accuracy)
    assert again.to_dict()["next_step"]["kind"] == "adapt"
    assert not set(again.to_label(30)) & set(labels)


def test_labels_on_the_models_errors_alone_do_not_pass_for_a_random_sample(teacher):
    subject, images = blobs.model(), blobs.pictures()
    wrong = (subject.logits(subject.preprocess(images)).argmax(1) != blobs.LABELS).nonzero().flatten()
    labels = {int(row): blobs.CLASSES[blobs.LABELS[row]] for row in wrong[:25]}
    assert holds(check(subject, images, labels=labels, teacher=teacher).accuracy, 1 - len(wrong) / len(images))


@pytest.mark.parametrize("reference", [None, blobs.pictures(seed=0, shifted=False)])
def test_without_grounds_neither_verb_gives_a_number(reference, teacher):
    subject, images = blobs.model(classes=["c0", "c1", "c2", "c3"]), blobs.pictures()
    result = check(subject, images, reference=reference, teacher=teacher)
    assert result.accuracy is None
    assert "no grounds" in str(result)
    assert result.to_dict()["next_step"]["kind"] == "label"
    adapted = unshift.adapt(subject, images, source=reference, teacher=teacher, epochs=1)
    assert adapted.to_dict()["expected_accuracy"] is None


def test_both_verbs_give_one_estimate(teacher):
    checked = check(blobs.model(), blobs.pictures(), teacher=teacher).accuracy
    adapted = unshift.adapt(blobs.model(), blobs.pictures(), teacher=teacher, epochs=1).to_dict()
    assert adapted["expected_accuracy"]["before"]["estimate"] == pytest.approx(checked.estimate, abs=0.02)


def test_frames_of_a_few_scenes_give_no_estimate(teacher):
    frames = [each for each in blobs.pictures()[:4] for _ in range(30)]
    assert check(blobs.model(), frames, teacher=teacher).accuracy is None


def test_what_a_model_has_learnt_is_no_evidence_for_it(tmp_path):
    images, wrong = blobs.pictures(), {row: blobs.CLASSES[(row + 1) % 4] for row in range(24)}
    unshift.adapt(blobs.model(), images, target_labels=wrong, teacher=None, epochs=2).save(tmp_path / "adapted")
    adapted = unshift.load(blobs.build(), weights=tmp_path / "adapted")
    result = check(adapted, images, labels=wrong, teacher=None)
    assert result.accuracy is None
    assert "no evidence for it" in str(result)
    assert result.to_dict()["next_step"]["kind"] == "label"

    fresh = blobs.pictures(seed=5)
    truth = {row: blobs.CLASSES[row % 4] for row in range(24)}
    assert check(adapted, fresh, labels=truth, teacher=None).accuracy.high < 0.4


def test_a_measured_failure_without_drift_gets_a_next_step(train):
    labels = {row: CLASSES[(LABELS[row] + (row % 3 == 0)) % 4] for row in range(60)}
    result = check(model(), pictures(scenes()), reference=train, labels=labels, teacher=None)
    step = result.to_dict()["next_step"]
    assert (result.drifted, step["kind"]) == (False, "adapt")
    assert "source=" in step["commands"][0]


@pytest.mark.parametrize(("contrast", "level", "kind"), [(0.3, 0, "calibrate"), (1, 40, "label")])
def test_npc_is_advised_only_where_it_is_seen_to_help(contrast, level, kind, train, monkeypatch):
    monkeypatch.setattr("unshift.drift.explanation.find_fix", lambda *_: None)
    monkeypatch.setattr("unshift.drift.part.describe_changes", lambda *_: Changes(["worse"], degraded=True))
    images = pictures(noisy(128 + contrast * (scenes() - 128.0), level))
    assert check(model(), images, reference=train, teacher=None).to_dict()["next_step"]["kind"] == kind


def test_labels_alone_give_a_range_that_shrinks_to_the_truth():
    images = pictures(noisy(scenes(), 20))
    names = np.array(CLASSES)[np.where(np.random.default_rng(0).random(120) < 0.3, (LABELS + 1) % 4, LABELS)]
    truth = true_accuracy(model(), images, [CLASSES.index(name) for name in names])
    found = [
        check(model(), images, labels=dict(enumerate(names[:count])), teacher=None).accuracy for count in (10, 60, 120)
    ]
    assert all(holds(each, truth) for each in found[:2])
    assert width(found[0]) > width(found[1]) > 0
    assert found[2] == pytest.approx((truth,) * 3)


def test_labels_on_frames_of_one_scene_say_little_about_the_others():
    images = pictures(noisy(scenes(LABELS[:6]).repeat(20, 0), 0.5))
    assert width(check(model(), images, labels=dict.fromkeys(range(20), "red"), teacher=None).accuracy) > 0.4


def test_the_images_to_label_cover_the_classes_and_repeat_no_scene():
    result = check(model(), pictures(scenes(LABELS[:24]).repeat(3, 0)), teacher=None)
    chosen = [int(file) // 3 for file in result.to_label(12)]
    assert set(LABELS[chosen[:4]]) == {0, 1, 2, 3}
    assert len(set(chosen)) == 12
    assert len(set(result.to_label(500))) == 72


def test_a_label_that_is_no_class_is_refused():
    with pytest.raises(UnshiftError, match="the nearest is 'green'"):
        check(model(), pictures(scenes()), labels={0: "gren"}, teacher=None)


def test_the_python_lines_of_the_next_step_run(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("unshift.drift.findings.correction_helps", lambda *_: True)
    monkeypatch.setattr(unshift, "tune", lambda model, calibration, images: calibration, raising=False)
    images = pictures(noisy(scenes()[:40]))
    names = {"unshift": unshift, "model": model(), "images": images}
    for reference in (train, None):
        names["result"] = check(model(), images, reference=reference, teacher=None)
        exec("\n".join(names["result"].to_dict(portable=False)["next_step"]["commands"]), names)
    assert len(names["rows"]) == 40
    assert len((tmp_path / "to-label.csv").read_text().splitlines()) == 21
