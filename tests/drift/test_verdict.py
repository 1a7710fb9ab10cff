import numpy as np
import pytest
import torch
from PIL import ImageFilter
from torch import nn

from tests.drift.scenes import LABELS, PREPROCESSING, model, noisy, pictures, save, scenes
from unshift.drift import check
from unshift.drift.two_sample import Mixtures
from unshift.errors import UnshiftError
from unshift.loading import load


def checked(pixels, reference, **options):
    return check(model(), pictures(pixels), reference=reference, teacher=None, **options)


@pytest.mark.parametrize("count", [20, 120])
def test_fresh_images_of_the_source_have_not_drifted(saved, count):
    result = checked(scenes(LABELS[:count], seed=count), saved)
    assert result.drifted is False
    assert result.to_dict()["next_step"] == {"kind": "nothing", "reason": result.findings.step.reason, "commands": []}
    assert result.accuracy is None
    assert "no grounds" in str(result)


def test_another_mix_of_classes_is_told_from_drift(saved):
    found = checked(scenes([0] * 70 + [1] * 10), saved).to_dict()
    assert (found["drifted"], found["class_mix_changed"]) == (False, True)
    assert "Only the mix of classes has changed: red is 88%" in found["verdict"]


@pytest.mark.parametrize("count", [1, 3, 8])
def test_frames_of_a_few_scenes_are_neither_drift_nor_fine(saved, count):
    result = checked(np.concatenate([scenes(LABELS[:count]) + float(step % 5) for step in range(40)]), saved)
    assert result.drifted is None
    assert str(result).startswith(f"Drift is not known: the images are near-duplicates of {count} scene")
    assert result.to_dict()["next_step"]["kind"] == "more-images"


def test_a_reference_of_a_few_products_under_a_fixed_camera_works():
    def shots(seed, level=3):
        return scenes(LABELS[:3]).repeat(30, 0) + np.random.default_rng(seed).normal(0, level, (90, 24, 24, 3))

    assert checked(shots(1), pictures(shots(0))).drifted is False
    assert "noisier" in checked(shots(1, 15), pictures(shots(0))).to_dict()["changes"]


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        (0 * scenes()[:60], "blank (all black)"),
        (noisy(0 * scenes()[:60] + 252, 1), "blank (all white)"),
        (scenes()[:1].repeat(60, 0), "frozen"),
        (scenes(seed=0)[:1].repeat(60, 0), "frozen"),  # one of the reference's own
    ],
)
@pytest.mark.parametrize("live", [0, 40])
def test_a_dead_camera_is_drift_against_a_small_reference(frames, words, live):
    found = checked(np.concatenate([frames, scenes()[60 : 60 + live]]), pictures(scenes(seed=0)[:80])).to_dict()
    assert (found["drifted"], found["next_step"]["kind"]) == (True, "fix-input")
    assert words in found["verdict"]
    assert ("about 60% of" in found["verdict"]) == bool(live)


def test_a_frozen_frame_is_found_through_its_compression(saved):
    assert "frozen" in str(checked(noisy(scenes()[:1].repeat(40, 0), 0.6), saved))


def test_blank_frames_and_a_still_scene_that_the_reference_has_too_are_no_dead_camera():
    def day(seed):
        rng = np.random.default_rng(seed)
        belt = scenes(seed=9)[:1] + rng.normal(0, 0.6, (60, 24, 24, 3))
        return np.concatenate([scenes(seed=seed)[:80], belt, rng.integers(3, size=(20, 24, 24, 3))])

    assert checked(day(1), pictures(day(0))).findings.comparison.dead is None


def test_one_scene_that_is_nothing_like_the_reference_is_drift():
    wall = noisy(scenes()[:1])[..., ::-1] + np.arange(40)[:, None, None, None] % 8
    assert checked(wall, pictures(scenes(seed=0)[:80])).drifted


@pytest.mark.parametrize(
    ("change", "fix", "word"),
    [
        (lambda pixels: pixels[..., ::-1], "swap-channels", "red and blue swapped"),
        (lambda pixels: np.rot90(pixels, 1, (1, 2)), "turn-clockwise", "on their side"),
        (lambda pixels: np.rot90(pixels, -1, (1, 2)), "turn-anticlockwise", "on their side"),
        (lambda pixels: np.rot90(pixels, 2, (1, 2)), "turn-around", "upside down"),
        (lambda pixels: 255 - pixels, "invert", "inverted"),
        (lambda pixels: np.rint(pixels / 4), "rescale", "another range"),
        (noisy, None, "noisier"),
        (lambda pixels: pixels + np.array([60, 0, -20]), None, "another colour (redder)"),
    ],
)
def test_the_change_is_named_and_so_is_a_fix_that_undoes_it(saved, change, fix, word):
    found = checked(change(scenes()[:60]), saved).to_dict()
    assert found["drifted"]
    assert word in found["verdict"]
    assert (found["fix"] and found["fix"]["name"]) == fix
    assert (found["next_step"]["kind"] == "fix-input") == bool(fix)


def test_blur_and_another_size_are_named(saved):
    images = [each.filter(ImageFilter.GaussianBlur(1.5)).resize((48, 48)) for each in pictures(scenes()[:40])]
    changes = check(model(), images, reference=saved, teacher=None).to_dict()["changes"]
    assert "blurred" in changes
    assert changes[-1] == "larger (about 48 pixels on the short side, against 24)"


def test_a_change_in_some_of_the_images_is_found(saved):
    pixels = np.concatenate([noisy(scenes()[:24]), scenes()[24:]])
    assert "about 2" in checked(pixels, saved).to_dict()["verdict"]


def test_a_difference_that_is_significant_and_small_is_no_drift():
    reference, images = torch.randn(1000, 8), torch.randn(1000, 8) + 0.1
    effect, _ = Mixtures(reference, torch.zeros(1000, dtype=torch.int64)).distance(images)
    assert effect.p_value < 0.01
    assert effect.size < 0.15


def test_without_a_reference_drift_is_not_known():
    result = checked(scenes(), None)
    assert result.drifted is None
    assert "takes a reference" in str(result)


def test_names_and_order_change_nothing(saved):
    assert checked(scenes()[::-1], saved).to_dict()["tests"] == checked(scenes(), saved).to_dict()["tests"]


def test_a_large_folder_is_sampled_and_its_labelled_images_are_read_too(saved, monkeypatch):
    monkeypatch.setattr("unshift.drift.sample.MOST_IMAGES", 30)
    monkeypatch.setattr("unshift.drift.assessment.MOST_IMAGES", 30)
    result = checked(scenes(), saved, labels=dict.fromkeys(range(0, 80, 4), "red"))
    assert result.to_dict()["images"]["read"] == 30
    assert "20 of 20 labelled" in str(result)
    everything = checked(scenes(), saved, labels=[["red", "green", "blue", "red"][label] for label in LABELS]).accuracy
    assert everything.low < 0.75 < everything.high


@pytest.mark.parametrize(("task", "outputs"), [("binary", 1), ("multilabel", 4)])
def test_every_task_gets_a_verdict(train, task, outputs):
    assert check(model(task, outputs), pictures(scenes()), reference=train, teacher=None).drifted is False
    assert check(model(task, outputs), pictures(noisy(scenes()[:40])), reference=train, teacher=None).drifted


def test_several_labels_an_image_get_one_sentence_where_labels_come_in():
    result = check(model("multilabel"), pictures(scenes()))
    assert result.accuracy is None
    with pytest.raises(UnshiftError, match="only the verdict"):
        result.to_label(3)
    with pytest.raises(UnshiftError, match="only the verdict"):
        check(model("multilabel"), pictures(scenes()), labels={0: "red"})


def test_a_grey_model_with_many_classes_and_no_linear_head(train, tmp_path):
    module = nn.Sequential(nn.Conv2d(1, 300, 24), nn.Flatten())
    wide = load(module, **PREPROCESSING | {"mean": [0.5], "std": [0.25]})
    assert check(wide, pictures(scenes()), reference=train, teacher=None).drifted is False
    result = check(wide, pictures(255 - scenes()), reference=train, teacher=None)
    assert result.to_dict()["fix"]["name"] == "invert"
    result.save(tmp_path / "check.html")


def test_too_few_images_are_refused(train, tmp_path):
    with pytest.raises(UnshiftError, match=r"at least 20 readable images, and the given images has 19\."):
        checked(scenes()[:19], train)
    folder = save(tmp_path / "few", scenes()[:20])
    (folder / "000.png").write_bytes(b"cut")
    with pytest.warns(UserWarning, match="Skipped"), pytest.raises(UnshiftError, match="few has 19"):
        checked(scenes(), folder)
    with pytest.raises(UnshiftError, match="copies of only 3"):
        checked(scenes(), pictures(scenes()[:3].repeat(10, 0)))


def test_a_bare_module_is_told_what_it_needs():
    with pytest.raises(UnshiftError, match=r"unshift\.load"):
        check(model().module, pictures(scenes()))
