import pytest
import torch
from torch import nn

import unshift
from tests.npc.helpers import MEAN, STD
from tests.npc.test_safeguard import logits
from unshift.models.task import Task
from unshift.npc.controls import is_recovery, jumbled
from unshift.npc.safeguard import Safeguard


@pytest.mark.parametrize("shape", [(3, 16, 16), (1, 30, 45), (2, 3, 2)])
def test_a_control_has_its_images_pixels_in_other_places(shape):
    images = torch.rand(4, *shape).contiguous(memory_format=torch.channels_last)
    kept, (controls,) = images.clone(), jumbled([images])
    assert torch.equal(images, kept)
    assert torch.equal(controls.flatten(2).sort().values, images.flatten(2).sort().values)
    assert (controls != images).float().mean() > 0.5
    assert torch.equal(controls, jumbled([images])[0])


def test_a_recovery_leaves_the_controls_out_of_its_class():
    plain, corrected, junk = logits([30, 60, 6]), logits([96, 0, 0], 5), logits([5, 85, 6])
    assert is_recovery(Task(), plain, corrected, junk, logits([15, 60, 21]))
    assert not is_recovery(Task(), plain, corrected, junk, logits([80, 10, 6]))
    assert not is_recovery(Task(), plain, corrected / 10, junk, junk)
    assert not is_recovery(Task(), plain, corrected, junk, junk * torch.nan)


def test_plain_answers_that_rest_on_the_images_more_are_kept():
    plain, junk = logits([48, 48, 0], 6), logits([0, 0, 96])
    assert not is_recovery(Task(), plain, logits([96, 0, 0], 6), junk, logits([25, 0, 71]))


def test_new_answers_that_the_controls_lack_are_no_recovery_if_the_model_is_less_sure_of_them():
    def sure_of(answer, chance):
        return torch.full((96, 3), (1 - chance) / 2).index_fill(1, torch.tensor(answer), chance).log()

    plain = controls = sure_of(2, 0.96)
    assert not is_recovery(Task(), plain, sure_of(0, 0.8), controls, controls)
    assert is_recovery(Task(), plain, sure_of(0, 0.99), controls, controls)


def test_labels_that_fall_silent_on_the_controls_too_are_no_recovery():
    plain, silent, task = torch.randn(96, 5) * 4, torch.full((96, 5), -4.0), Task("multilabel")
    assert not is_recovery(task, plain, silent, plain, silent)
    assert is_recovery(task, silent, -silent, silent, silent)


class Reader(nn.Module):
    """Gives one class to images whose rows brighten downward, and another to the rest."""

    def __init__(self, whole, broken):
        super().__init__()
        self.answers = nn.Parameter(6 * torch.eye(3)[[broken, whole]])

    def forward(self, images):
        return self.answers[(images.diff(dim=2) > 0).flatten(1).all(1).long()]


@pytest.mark.parametrize(("on_controls", "share"), [(2, 1), (0, 0)])
def test_the_check_keeps_a_crowding_correction_only_if_the_controls_stay_out(net, calibration, on_controls, share):
    safeguard = Safeguard(unshift.load(net, size=16, mean=MEAN, std=STD), calibration)
    safeguard._plain = Reader(1, 2)
    safeguard._plain.register_forward_hook(lambda _, __, output: torch.cat([output[:8], output[8:].roll(1, 1)]))
    safeguard.corrected = lambda _: Reader(0, on_controls)
    choice, (chosen,) = safeguard.choose([torch.arange(16.0)[:, None].expand(16, 3, 16, 16)])
    assert choice.share == share
    assert (chosen.argmax(1) == 0).all() == share
