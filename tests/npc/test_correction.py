"""The arithmetic: the paper's against a slow NumPy reading of it, and the fast path against the paper's."""

import numpy as np
import pytest
import torch
from torch import nn

import unshift
from benchmarks.paper.layers import site_outputs
from tests.npc.helpers import close, pictures


def toward(values, targets):
    ordered = np.sort(values)
    return np.array([targets[ordered == value].mean() - value for value in values])


def test_the_paper_exactly():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())
    clean, image = pictures(5, 8, 8), 2 * pictures(1, 8, 8, seed=1)
    with torch.no_grad():
        training, a = model(clean).flatten(2).double().numpy(), model(image)[0].flatten(1).double().numpy()
    channel_targets = np.sort(training).mean(0)
    layer_targets = np.sort(training.reshape(5, -1)).mean(0)
    layer_targets += a.mean() - layer_targets.mean()
    delta = toward(a.ravel(), layer_targets).reshape(a.shape) + np.array([*map(toward, a, channel_targets)])

    robust = unshift.PaperNPC(model, unshift.calibrate(model, clean, quantiles=None), lambda1=1.2, lambda2=0.75)
    assert (a == 0).sum() > 10, "ties must be among the values"
    np.testing.assert_allclose(robust(image)[0].flatten(1), a + 1.2 * 0.25 * delta, atol=1e-5)


def test_the_only_calibration_image_is_left_as_it_is(net):
    image = pictures(1)
    assert close(unshift.PaperNPC(net, unshift.calibrate(net, image, quantiles=None))(image), net(image))


@pytest.mark.parametrize("strength", [0.05, 0.2])
def test_the_fast_path_follows_the_paper(net, calibration, strength):
    images = 0.5 * pictures(16, seed=1) + 0.3 * torch.randn(16, 3, 16, 16)
    paper, plain = unshift.PaperNPC(net, calibration, strength, 0.0)(images), net(images)
    assert close(unshift.NPC(net, calibration, strength=strength)(images) - plain, paper - plain, 0.15)


def test_zero_strength_is_the_plain_model_even_when_tuned(net, tuned):
    images = torch.randn(4, 3, 16, 16)
    assert torch.equal(unshift.NPC(net, tuned, strength=0)(images), net(images))


def test_only_the_named_sites_are_corrected(net, calibration):
    images = 0.3 * pictures(2, seed=1)
    plain = site_outputs(unshift.NPC(net, calibration, strength=0), images)
    second = site_outputs(unshift.NPC(net, calibration, strength=0.3, sites=["relu:2"]), images)
    assert list(plain) == calibration.sites == ["relu:1", "relu:2", "silu:1"]
    assert torch.equal(second["relu:1"], plain["relu:1"])
    assert not close(second["relu:2"], plain["relu:2"], 0.05)
    with pytest.raises(unshift.UnshiftError, match="did you mean 'silu:1'"):
        unshift.NPC(net, calibration, sites=["silu"])


def test_default_strengths_keep_clean_answers_and_mend_shifted_ones(net, calibration):
    clean, robust = pictures(200, seed=1), unshift.NPC(net, calibration)
    answers = net(clean)
    assert close(robust(clean), answers, 0.25)  # this random net's top classes nearly tie, so compare its logits
    assert (robust(0.3 * clean) - answers).norm() < (net(0.3 * clean) - answers).norm()


def test_a_model_that_is_sure_of_its_answers_bears_a_stronger_default():
    def default_strength(sharpness):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, 10, bias=False))
        model[3].weight.data *= sharpness
        images = pictures(32, 8, 8) * torch.logspace(-1, 1, 32).view(-1, 1, 1, 1)
        return unshift.calibrate(model, images).origin.default_strength

    assert default_strength(0.01) == pytest.approx(default_strength(0.1), rel=1e-3)
    assert default_strength(1000) > 1.1 * default_strength(0.1)


def test_the_shift_score_separates_and_its_threshold_holds(net, calibration):
    robust, clean = unshift.NPC(net, calibration), pictures(400, seed=1)
    assert (robust.shift_score(clean) > robust.shift_threshold).float().mean() < 0.12
    for shifted in (clean + 0.2 * torch.randn_like(clean), 0.2 * clean):
        assert (robust.shift_score(shifted) > robust.shift_threshold).float().mean() > 0.9
    assert unshift.NPC(net, unshift.calibrate(net, pictures(4))).shift_threshold is None


@pytest.mark.parametrize("strength", [float("nan"), float("inf")])
def test_a_strength_must_be_finite(net, calibration, strength):
    with pytest.raises(unshift.UnshiftError, match="finite"):
        unshift.NPC(net, calibration, strength=strength)


def test_naming_every_site_keeps_the_correction_of_the_input(net, tuned):
    images = 0.3 * pictures(4, seed=1)
    assert "input" in tuned.mixes
    assert torch.equal(unshift.NPC(net, tuned, sites=tuned.sites)(images), unshift.NPC(net, tuned)(images))
    assert torch.equal(unshift.NPC(net, tuned, sites=[])(images), net(images))


def test_a_share_scales_the_correction(net, calibration):
    images = 0.3 * pictures(4, seed=1)
    assert torch.equal(unshift.NPC(net, calibration, share=0)(images), net(images))
    halved = unshift.NPC(net, calibration, strength=0.2, share=0.5)
    assert close(halved(images), unshift.NPC(net, calibration, strength=0.1)(images))


def test_an_image_with_nan_counts_as_unusual(net, calibration):
    robust, images = unshift.NPC(net, calibration), pictures(3, seed=1)
    images[1, 0, 2, 2] = float("nan")
    scores = robust.shift_score(images)
    assert scores[1] > robust.shift_threshold
    assert scores[[0, 2]].isfinite().all()


def test_images_of_another_size_get_no_shift_score(net, calibration):
    with pytest.raises(unshift.UnshiftError, match=r"16x16.*32x32"):
        unshift.NPC(net, calibration).shift_score(pictures(2, 32, 32))
    both = unshift.calibrate(net, [pictures(30), pictures(30, 32, 32)])
    assert (unshift.NPC(net, both).shift_score(pictures(50, 32, 32, seed=1)) > 1).float().mean() < 0.3


@pytest.mark.parametrize("copies", [1, 50])
def test_one_image_is_no_evidence_for_any_strength(net, copies):
    images = pictures(8, seed=1)
    assert torch.equal(
        unshift.NPC(net, unshift.calibrate(net, pictures(1).repeat(copies, 1, 1, 1)))(images), net(images)
    )


def test_a_few_images_move_clean_answers_no_more_than_many_do(net, calibration):
    clean = pictures(200, seed=1)
    many = (unshift.NPC(net, calibration)(clean) - net(clean)).norm()
    for count in (2, 4, 8):
        assert 0 < (unshift.NPC(net, unshift.calibrate(net, pictures(count)))(clean) - net(clean)).norm() < many
