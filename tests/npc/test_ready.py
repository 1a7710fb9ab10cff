"""The calibrations that ship, on the real models."""

import numpy as np
import pytest
import torch

import unshift
from unshift.demo.photos import PHOTOS
from unshift.models.task import scores_of
from unshift.npc.ready import ready_calibration, ready_path

MODELS = ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "microsoft/resnet-50", "google/vit-base-patch16-224"]


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_it_fits_its_model_and_brings_noisy_photos_closer_to_clean_ones(name):
    model, calibration = unshift.load(name), ready_calibration(name)
    assert ready_path(name).stat().st_size < 2.1e6
    assert calibration.preprocessing == model.preprocessing
    assert calibration.tuning.helps

    rng, preprocessing = np.random.default_rng(0), model.preprocessing
    photos = [preprocessing.fit(photo.read()) for photo in PHOTOS[:3]]
    noisy = [unshift.corrupt(photo, "speckle_noise", 5, suite="imagenet", rng=rng) for photo in photos]
    clean, shifted = (preprocessing.normalise(np.stack(batch)) for batch in (photos, noisy))
    robust, answers = unshift.NPC(model.module, calibration), scores_of(model.module(clean))
    plain, corrected = ((scores_of(module(shifted)) - answers).norm() for module in (model.module, robust))
    assert corrected < plain
    assert robust.shift_score(shifted).min() > robust.shift_threshold
    assert robust.shift_score(clean).max() < robust.shift_threshold  # though never stored as JPEG at this size


def test_other_names_have_none():
    assert ready_calibration("timm/resnet34.a1_in1k") is None
    assert ready_calibration("../ready") is None
