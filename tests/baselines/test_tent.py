from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tests.baselines.helpers import images, small_network, with_batch_statistics
from unshift import Tent, UnshiftError
from unshift.baselines.tent import CIFAR_OPTIMIZER, CollapseWarning


def test_first_batch_is_batch_statistics_second_differs_and_reset_restores_both():
    model, batch = small_network(), images()
    tent = Tent(model, optimizer=CIFAR_OPTIMIZER)
    outputs = [tent(batch) for _ in range(3)]
    assert_close(outputs[0], with_batch_statistics(model)(batch))
    assert not torch.allclose(outputs[0], outputs[1])
    tent.reset()
    assert all(torch.equal(tent(batch), output) for output in outputs)


def test_steps_are_the_papers_on_the_scales_and_shifts_alone():
    model, batch = small_network(), images()
    tent, reference = Tent(model), with_batch_statistics(model)
    weights = [weight for index in (1, 4, 8) for weight in reference[index].parameters()]
    optimizer = torch.optim.SGD(weights, 2.5e-4, momentum=0.9)
    for _ in range(5):
        tent(batch)
        optimizer.zero_grad()
        torch.distributions.Categorical(logits=reference(batch)).entropy().mean().backward()
        optimizer.step()
    assert_close(list(tent.model.parameters()), list(reference.parameters()), atol=1e-7, rtol=1e-6)
    assert not torch.allclose(tent.model[8].weight, model[8].weight)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_adapts_when_built_and_called_without_gradients(mode):
    model, batch = small_network(), images()
    usual = Tent(model, optimizer=CIFAR_OPTIMIZER)
    expected = [usual(batch) for _ in range(2)]
    with mode():
        tent = Tent(model, optimizer=CIFAR_OPTIMIZER)
        tent(images())
        tent.reset()
        found = [tent(batch.clone()) for _ in range(2)]
    assert_close(found, expected)
    assert not expected[0].requires_grad


@pytest.mark.parametrize("norm", [nn.GroupNorm(2, 4), nn.LayerNorm(6)])
def test_adapts_group_and_layer_norm(norm):
    model, batch = nn.Sequential(nn.Conv2d(3, 4, 3), norm, nn.Flatten(), nn.Linear(144, 5)), images()
    tent = Tent(model, optimizer=CIFAR_OPTIMIZER)
    entropies = [torch.distributions.Categorical(logits=tent(batch)).entropy().mean() for _ in range(2)]
    assert entropies[1] < entropies[0]


def test_batches_with_nothing_to_learn_from_leave_it_as_it_was():
    model, batch = small_network(), images()
    tent = Tent(model, optimizer=CIFAR_OPTIMIZER)
    assert tent(batch * torch.nan).isnan().all()
    assert tent(batch[:0]).shape == (0, 5)
    tent(torch.full_like(batch, 3e38))
    assert torch.equal(tent(batch), Tent(model)(batch))


def test_one_image_is_a_batch():
    assert Tent(small_network())(images(1)).isfinite().all()


def test_warns_once_when_predictions_collapse_and_not_before(recwarn):
    healthy = Tent(small_network())
    for _ in range(8):
        healthy(images(32))
    assert not recwarn
    reckless = Tent(small_network(), optimizer=partial(torch.optim.Adam, lr=1.0))
    for _ in range(60):
        reckless(images(4))
    assert [warning.category for warning in recwarn] == [CollapseWarning]
    reckless.reset()
    assert not reckless.collapsed


def test_says_when_there_is_nothing_to_adapt():
    with pytest.raises(UnshiftError, match="has none"):
        Tent(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4, affine=False)))
