import gc

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import unshift
from tests.npc.helpers import MEAN, STD, close, pictures
from unshift import UnshiftError
from unshift.npc import observer

IMAGES = pictures(50)
LABELLED = TensorDataset(IMAGES, torch.arange(50))


@pytest.mark.parametrize(
    "images",
    [
        lambda: LABELLED,
        lambda: DataLoader(LABELLED, batch_size=7, shuffle=True),
        lambda: (batch for batch in IMAGES.split(9)),
        lambda: list(IMAGES),
        lambda: IMAGES.double().numpy(),
    ],
)
def test_every_kind_of_source_gives_the_same_calibration(net, images):
    expected, found = (unshift.NPC(net, unshift.calibrate(net, source)) for source in (IMAGES, images()))
    probe = torch.randn(4, 3, 16, 16)
    assert close(found(probe), expected(probe))
    assert close(found.shift_score(probe), expected.shift_score(probe), 1e-3)


def test_memory_does_not_grow_with_the_images(net, monkeypatch):
    monkeypatch.setattr(observer, "_STATISTICS_KEPT", 32)
    held = []

    def bytes_in_tensors():
        gc.collect()
        storages = [found.untyped_storage() for found in gc.get_objects() if type(found) is torch.Tensor]
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    def stream():
        for step in range(30):
            if step in (9, 29):
                held.append(bytes_in_tensors())
            yield pictures(16, seed=step)

    assert unshift.calibrate(net, stream()).origin.images == 480
    assert held[1] <= held[0]


def test_images_of_several_sizes(net):
    calibration = unshift.calibrate(net, [pictures(3), pictures(3, 6, 40)])
    assert calibration.origin.images == 6
    assert all((site.channel.diff() >= -1e-6).all() for site in calibration.targets.values())


def test_an_image_with_nan_is_left_out(net):
    poisoned = IMAGES[:9].clone()
    poisoned[8, 1, 2, 3] = float("nan")
    with pytest.warns(UserWarning, match="left out 1 "):
        calibration = unshift.calibrate(net, poisoned)
    assert close(calibration.targets["relu:2"].channel, unshift.calibrate(net, IMAGES[:8]).targets["relu:2"].channel)


def test_nothing_is_printed_unless_asked(net, capsys):
    unshift.calibrate(net, IMAGES[:4])
    assert capsys.readouterr() == ("", "")
    unshift.calibrate(net, IMAGES[:4], progress=True)
    assert "Calibrating" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("images", "options", "cause"),
    [
        (IMAGES[:0], {}, "no images"),
        (iter([]), {}, "no images"),
        (IMAGES.byte(), {}, "uint8"),
        ("photos/", {}, "unshift.load"),
        (torch.zeros(4, 4), {}, r"shape \(4, 4\)"),
        (IMAGES, {"mean": MEAN}, "both mean and std"),
        (IMAGES, {"mean": MEAN[:2], "std": STD}, "each of the 3 channels"),
        (IMAGES, {"mean": 0, "std": 0}, "positive"),
        (IMAGES, {"quantiles": 1}, "at least 2"),
    ],
)
def test_bad_input(net, images, options, cause):
    with pytest.raises(UnshiftError, match=cause):
        unshift.calibrate(net, images, **options)


def test_a_model_without_sites_is_refused():
    with pytest.raises(UnshiftError, match="no site"):
        unshift.calibrate(nn.Sequential(nn.Flatten(), nn.Linear(768, 8), nn.ReLU()), IMAGES)
