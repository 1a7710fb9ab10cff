import numpy as np
import pytest

import unshift
from tests.adaptation import blobs
from tests.drift.scenes import CLASSES, LABELS, model, noisy, pictures, scenes
from unshift.drift import check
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


def test_a_teacher_that_cannot_read_the_classes_says_so_with_a_wide_range(teacher):
    subject, images = blobs.model(classes=["c0", "c1", "c2", "c3"]), blobs.pictures()
    result = check(subject, images, teacher=teacher)
    assert result.accuracy.low == 0
    assert holds(result.accuracy, true_accuracy(subject, images, blobs.LABELS))
    assert "no firm grounds" in str(result)
    assert result.to_dict()["next_step"]["kind"] == "label"

    taught = check(subject, images, reference=blobs.pictures(seed=0, shifted=False), teacher=teacher)
    assert "from the source's classes" in str(taught)
    assert width(taught.accuracy) < width(result.accuracy)


def test_frames_of_a_few_scenes_get_a_wide_range(teacher):
    frames = [each for each in blobs.pictures()[:4] for _ in range(30)]
    assert width(check(blobs.model(), frames, teacher=teacher).accuracy) > 0.5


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
    monkeypatch.setattr(unshift, "tune", lambda model, calibration, images: calibration, raising=False)
    images = pictures(noisy(scenes()[:40]))
    names = {"unshift": unshift, "model": model(), "images": images}
    for reference in (train, None):
        names["result"] = check(model(), images, reference=reference, teacher=None)
        exec("\n".join(names["result"].to_dict(portable=False)["next_step"]["commands"]), names)
    assert len(names["rows"]) == 40
    assert len((tmp_path / "to-label.csv").read_text().splitlines()) == 21
