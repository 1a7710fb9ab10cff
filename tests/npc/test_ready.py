"""The calibrations that ship, on the real models."""

import numpy as np
import pytest
import torch

import unshift
from tests.npc.helpers import photos
from unshift.models.task import scores_of
from unshift.npc.ready import ready_calibration, ready_path

MODELS = ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "microsoft/resnet-50", "google/vit-base-patch16-224"]
MODELS += ["timm/efficientnet_b0.ra_in1k", "timm/mobilenetv3_large_100.ra_in1k"]


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_it_fits_its_model_and_brings_noisy_photos_closer_to_clean_ones(name):
    model, calibration = unshift.load(name), ready_calibration(name)
    assert ready_path(name).stat().st_size < 2.5e6
    assert calibration.preprocessing == model.preprocessing
    assert calibration.tuning.helps

    rng, preprocessing = np.random.default_rng(0), model.preprocessing
    sharp = [preprocessing.fit(photo) for photo in photos()[:3]]
    noisy = [unshift.corrupt(photo, "speckle_noise", 5, suite="imagenet", rng=rng) for photo in sharp]
    clean, shifted = (preprocessing.normalise(np.stack(batch)) for batch in (sharp, noisy))
    robust, answers = unshift.NPC(model.module, calibration), scores_of(model.module(clean))
    plain, corrected = ((scores_of(module(shifted)) - answers).norm() for module in (model.module, robust))
    assert corrected < plain
    assert robust.shift_score(shifted).min() > robust.shift_threshold
    assert robust.shift_score(clean).max() < robust.shift_threshold  # though never stored as JPEG at this size


@torch.no_grad()
def test_sites_that_match_moments_survive_the_renaming_of_a_transformers_model():
    model, twin = unshift.load("timm/resnet50.a1_in1k"), unshift.load("microsoft/resnet-50")
    calibration = ready_calibration(model.name)
    assert "moments" in map(calibration.kind, calibration.sites)
    dim = 0.3 * model.preprocessing.normalise(model.preprocessing.fit(photos()[0])[None])
    own, renamed = (scores_of(unshift.NPC(each.module, calibration)(dim)) for each in (model, twin))
    torch.testing.assert_close(renamed, own, atol=1e-3, rtol=0)


def test_other_names_have_none():
    assert ready_calibration("timm/resnet34.a1_in1k") is None
    assert ready_calibration("../ready") is None
