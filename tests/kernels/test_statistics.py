"""The CPU kernel for the images' statistics, against their definition in torch."""

import pytest
import torch

from unshift.npc.shift_score import ImageStatistics


@pytest.mark.parametrize("shape", [(1, 3, 224, 224), (3, 1, 64, 67), (2, 2, 301, 258), (2, 4, 70, 1030)])
@pytest.mark.parametrize("scale", [0, 1, 65535])
def test_it_gives_the_definitions_statistics(shape, scale):
    images = scale * torch.rand(shape, generator=torch.Generator().manual_seed(0))
    images = images.contiguous(memory_format=torch.channels_last)
    statistics = ImageStatistics(shape[1])
    torch.testing.assert_close(statistics(images, direct=True), statistics(images), atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_value_that_is_not_finite_spoils_its_own_image_only(value):
    images = torch.ones(2, 3, 64, 64)
    images[0, 1, 5, 5] = value
    assert ImageStatistics(3)(images, direct=True).isfinite().all(1).tolist() == [False, True]
