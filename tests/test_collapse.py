import pytest
import torch

from unshift.collapse import has_collapsed, spread


def test_the_spread_is_the_effective_number_of_classes():
    assert spread(torch.tensor([7, 7, 7, 0])) == pytest.approx(3)
    assert spread(torch.tensor([[5, 5], [10, 0]])) == pytest.approx(2**0.5)


def test_a_collapse_is_judged_by_the_spread_that_was_expected():
    assert has_collapsed(torch.tensor([96, 2, 2]))
    assert not has_collapsed(torch.tensor([90, 10, 0]))
    assert has_collapsed(torch.tensor([30, 30, 30]), expected=10)
    assert not has_collapsed(torch.tensor([100, 0, 0]), expected=1.2)
