import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from torch.nn.functional import one_hot

import unshift
from benchmarks.safety.real_shifts import CNN_INPUT
from tests.cli.helpers import succeed
from tests.npc.helpers import MEAN, STD, pictures
from unshift.models.task import Task
from unshift.npc.safeguard import evidence_against


def logits(counts, margin=4.0):
    return margin * one_hot(torch.repeat_interleave(torch.tensor(counts)), len(counts)).float()


@pytest.mark.parametrize(
    ("plain", "corrected", "cause"),
    [
        (logits([24, 24, 24, 24]), logits([25, 23, 24, 24]), None),
        (logits([92, 2, 1, 1], 6), logits([24, 24, 24, 24], 3), None),  # a shift's collapse is undone
        (logits([80, 10, 6, *[0] * 7], 8), logits([10] * 6 + [9] * 4, 4), None),  # and so is most of one
        (logits([60, 12, 12, 12], 6), logits([24, 24, 24, 24], 5), None),
        (logits([1, 37, 0, 58], 6), logits([41, 12, 1, 42], 3.5), "less certain"),  # spread out, but scrambled
        (logits([80, 16]), logits([96, 0], 6), "fewer classes"),  # the rare class is lost, with confidence
        (logits([2, 37, 0, 57]), logits([88, 0, 0, 8], 5), "fewer classes"),  # sure of a class that was rare
        (logits([57, 37, 0, 2]), logits([96, 0, 0, 0], 3), "fewer classes"),
        (logits([24, 24, 24, 24]), logits([24, 24, 24, 24], 1), "less certain"),
        (logits([24, 24, 24, 24]), logits([24, 24, 24, 24], torch.nan), "NaN"),
    ],
)
def test_the_evidence(plain, corrected, cause):
    found = evidence_against(Task(), plain, corrected)
    assert found is None if cause is None else cause in found


def test_labels_that_all_fall_silent_are_evidence():
    plain = torch.randn(96, 5) * 4
    assert evidence_against(Task("multilabel"), plain, 1.1 * plain) is None
    assert evidence_against(Task("multilabel"), plain, plain / 10 - 2)


@pytest.fixture(scope="module")
def model(net):
    model = unshift.load(net, size=16, mean=MEAN, std=STD)
    model.module.head[-1].bias.data -= model(pictures(300)).mean(0).detach()  # so that it uses every class
    model.module.head[-1].weight.data *= 3
    model.module.head[-1].bias.data *= 3
    return model


@pytest.fixture(scope="module")
def photos(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    pixels = model.preprocessing.denormalise(pictures(150, seed=2)).mul(255).round().byte().permute(0, 2, 3, 1)
    for place, image in enumerate(pixels.numpy()):
        Image.fromarray(image).save(folder / f"{place:03}.png")
    return folder


@pytest.fixture(scope="module")
def wrecked(model):
    """With a correction that pushes every image one way."""
    calibration = unshift.calibrate(model, pictures(64))
    mixes = {name: mix.clone() for name, mix in calibration.mixes.items()}
    mixes["silu:1"][0, ::2, 3] += 2
    return unshift.load(model, calibration=replace(calibration, mixes=mixes))


def agreement(table, other):
    return np.mean([one["label"] == two["label"] for one, two in zip(table, other, strict=True)])


def test_predict_holds_back_a_correction_that_collapses_the_answers_and_says_so(model, wrecked, photos):
    plain, checked = unshift.predict(model, photos), unshift.predict(wrecked, photos)
    assert agreement(unshift.predict(wrecked, photos, force=True), plain) < 0.4
    assert agreement(checked, plain) > 0.8
    assert checked.summary.to_dict()["correction"]["share"] < 1
    assert "fewer classes" in str(checked.summary)
    assert all(row["shift_score"] > 0 for row in checked)


def test_the_rows_of_the_sample_are_those_of_the_chosen_correction(model, photos):
    robust = unshift.load(model, calibration=unshift.calibrate(model, pictures(64)))
    checked, forced = unshift.predict(robust, photos), unshift.predict(robust, photos, force=True)
    assert checked.summary.correction.share == 1
    assert checked == [pytest.approx(row, abs=1e-4) for row in forced]


def test_the_choice_depends_on_neither_names_nor_order_nor_batch_size(wrecked, photos, tmp_path):
    paths = sorted(photos.iterdir())
    for place, path in zip(np.random.default_rng(0).permutation(len(paths)), paths, strict=True):
        shutil.copy(path, tmp_path / f"{place}.png")
    runs = [(photos, 16), (photos, 7), (paths[::-1], 16), (tmp_path, 1)]
    assert len({unshift.predict(wrecked, images, batch_size=size).summary.correction for images, size in runs}) == 1


def test_the_blood_cells_of_another_lab_in_8_and_12_bits(real_data, tmp_path):
    blood = real_data / "real/blood"
    for part in ("bccd/train", "jiangxi/test"):
        for path in (blood / part).glob("*/*"):
            (copy := tmp_path / path.relative_to(blood).with_suffix(".tif")).parent.mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(copy, np.rint(np.asarray(Image.open(path)) * (4095 / 255)).astype(np.uint16))
    model = (
        "--model",
        "benchmarks.safety.real_shifts:small_cnn",
        "--weights",
        real_data / "models/cnn-blood.safetensors",
    )
    given = [f"--{name}={str(value).strip('()')}" for name, value in CNN_INPUT.items()]
    calibration = tmp_path / "blood.safetensors"
    source = tmp_path / "bccd/train"
    succeed("calibrate", source, *model, *given, "--classes", source, "--pixel-max", 4095, "--tune", "-o", calibration)

    def accuracy(root, *options):
        arguments = ("predict", root / "jiangxi/test", *model, "--calibration", calibration, "--json", *options)
        table = json.loads(succeed(*arguments).stdout)["predictions"]
        return np.mean([row["file"].startswith(row["label"]) for row in table])

    plain = accuracy(blood, "--strength", 0)
    assert accuracy(tmp_path, "--strength", 0) == plain > 0.55
    assert accuracy(tmp_path) == accuracy(blood) > plain - 0.05
