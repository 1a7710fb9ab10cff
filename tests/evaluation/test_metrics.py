import numpy as np
import pytest

from unshift.corruptions import SUITES
from unshift.evaluation.metrics import ALEXNET_ERRORS, mce, paired_score

IMAGENET = SUITES["imagenet"]


def test_alexnets_own_errors_give_100_and_a_partial_run_gives_nothing():
    errors = {(name, severity): ALEXNET_ERRORS[name] + (severity - 3) / 50 for name, severity in IMAGENET.parts}
    assert mce(errors, IMAGENET.test) == pytest.approx(100)
    assert mce(errors, IMAGENET.names) == pytest.approx(100)
    assert mce({part: error / 2 for part, error in errors.items()}, IMAGENET.test) == pytest.approx(50)
    del errors["fog", 5]
    assert mce(errors, IMAGENET.test) is None


@pytest.mark.parametrize(("photos", "copies"), [(20, 1), (400, 1), (60, 30)])
def test_the_interval_holds_the_true_gain_95_times_in_100(photos, copies):
    rng, numbers, covered = np.random.default_rng(0), np.repeat(np.arange(photos), copies), []
    for _ in range(1000):
        plain_skill = rng.uniform(0.2, 0.6, photos)
        skill = plain_skill + rng.uniform(-0.2, 0.4, photos)
        luck = rng.random(len(numbers))
        score = paired_score(luck < skill[numbers], luck < plain_skill[numbers], numbers)
        covered.append(score.low <= 10 <= score.high)
    assert 0.93 <= np.mean(covered) <= 0.995


def test_copies_of_the_same_photos_are_not_more_evidence():
    right, plain = np.random.default_rng(0).random((2, 200)) < [[0.7], [0.6]]
    once = paired_score(right, plain, np.arange(200))
    copied = paired_score(np.tile(right, 75), np.tile(plain, 75), np.tile(np.arange(200), 75))
    assert copied.gain == pytest.approx(100 * (right.mean() - plain.mean()))
    assert copied.high - copied.low == pytest.approx(once.high - once.low, rel=0.03)


@pytest.mark.parametrize("count", [1, 5])
def test_a_few_images_that_agree_do_not_prove_that_there_is_no_difference(count):
    score = paired_score(np.ones(count, bool), np.ones(count, bool), np.arange(count))
    assert -100 <= score.low < -20 < 20 < score.high <= 100


def test_one_photo_proves_nothing_however_often_it_is_corrupted():
    assert paired_score(np.ones(75, bool), np.zeros(75, bool), np.zeros(75, int)).verdict == "unclear"
