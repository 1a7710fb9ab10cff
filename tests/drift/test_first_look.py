"""A check reads no more than its verdict needs."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.drift.scenes import model, noisy, pictures, save, scenes
from unshift import check, load, save_reference
from unshift.drift.sample import FIRST_LOOK

MANY = np.arange(400) % 4


@pytest.fixture(scope="module")
def reference():
    return pictures(scenes(MANY, seed=0))


def checked(images, reference):
    result = check(
        model(), pictures(images) if isinstance(images, np.ndarray) else images, reference=reference, teacher=None
    )
    return result, result.to_dict()["images"]["read"]


def test_a_clear_drift_stops_at_a_first_look(reference):
    result, read = checked(noisy(scenes(MANY)), reference)
    assert (result.drifted, read) == (True, FIRST_LOOK)
    assert len(result.findings.reference.baseline.scan) <= FIRST_LOOK


@pytest.mark.parametrize(("changed", "drifted"), [(0, False), (48, True), (140, True)])
def test_no_drift_and_a_drifted_share_take_the_whole_sample(changed, drifted, reference):
    pixels = scenes(MANY).astype(float)
    pixels[:changed] = noisy(pixels[:changed])
    result, read = checked(pixels, reference)
    assert (result.drifted, read) == (drifted, len(MANY))


def test_one_class_of_many_is_no_drift_though_a_first_look_at_the_reference_has_few_of_it():
    rng, head = np.random.default_rng(0), nn.Linear(64, 30, bias=False)
    patterns = rng.standard_normal((30, 8, 8))
    head.weight.data = torch.tensor(patterns).flatten(1).float() / 8
    many = load(nn.Sequential(nn.Flatten(), head), size=8, mean=0.5, std=0.1)
    old, new = (
        pictures(128 + 25 * rng.normal(patterns[labels])) for labels in (np.arange(450) % 30, np.zeros(200, int))
    )
    assert check(many, new, reference=old, teacher=None).drifted is False


def test_a_sound_camera_among_drifted_ones_is_judged_on_the_whole_sample(reference, tmp_path):
    pixels = np.concatenate([scenes(MANY[:100]), noisy(scenes(MANY[:300], seed=2))])
    result, read = checked(save(tmp_path, pixels, [f"cam{row // 100}/{row}.png" for row in range(400)]), reference)
    assert ([part.drifted for part in result.groups.values()], read) == ([False, True, True, True], len(MANY))


def test_the_saved_reference_and_the_images_to_label_are_of_the_whole_sample(reference, tmp_path):
    result, _ = checked(noisy(scenes(MANY)), reference)
    result.save_reference(tmp_path / "early")
    save_reference(model(), reference, tmp_path / "whole")
    sizes = [(tmp_path / name).stat().st_size for name in ("early", "whole")]
    assert sizes[0] == pytest.approx(sizes[1], abs=64)
    assert len(set(result.to_label(300))) == 300


def test_blank_frames_in_a_first_look_are_all_found():
    result, _ = checked(np.concatenate([scenes(MANY), noisy(np.full((20, 24, 24, 3), 9), 0.3)]), None)
    assert result.outliers == [str(index) for index in range(400, 420)]
