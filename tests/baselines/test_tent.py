from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tests.baselines.helpers import images, small_network, with_batch_statistics
from tests.evaluation.helpers import TINY, labelled, trained
from unshift import BNAdapt, Tent, UnshiftError
from unshift.baselines.tent import CIFAR_OPTIMIZER
from unshift.baselines.watch import CollapseWarning
from unshift.models.model import Model
from unshift.models.task import Task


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


def test_a_collapse_into_a_few_classes_over_many_passes_is_reported():
    model = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(10)).eval()
    labels = torch.arange(200) % 10
    stream = (torch.eye(10)[labels] + 0.5 * torch.randn(200, 10))[..., None, None]
    tent = Tent(model, optimizer=partial(torch.optim.SGD, lr=1e-3))
    for batch in stream.split(50) * 2:
        tent(batch)
    assert not tent.collapsed
    tent.model[1].bias.data[:3] += 10
    with pytest.warns(CollapseWarning, match="about 3 of the classes"):
        outputs = [tent(batch) for batch in stream.split(50)]
    assert len(torch.cat(outputs).argmax(1).unique()) == 3


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.BatchNorm1d])
@pytest.mark.parametrize("classes", [1, 3])
def test_a_stream_that_turns_to_few_classes_is_no_collapse(norm, classes, recwarn):
    tent = Tent(nn.Sequential(nn.Flatten(), norm(10)).eval(), optimizer=CIFAR_OPTIMIZER)
    labels = torch.cat([torch.arange(200) % 10, torch.arange(600) % classes])
    for batch in (torch.eye(10)[labels] + 0.25 * torch.randn(800, 10))[..., None, None].split(50):
        tent(batch)
    assert not recwarn


def test_a_healthy_stream_runs_the_model_once_a_batch():
    calls, model = [], nn.Sequential(trained())
    model.register_forward_hook(lambda *_: calls.append(1))
    tent = Tent(Model("counted", model, TINY))
    for batch in labelled(300)[0].split(30):
        tent(batch)
    assert len(calls) == 10


@pytest.mark.parametrize("wrap", [False, True])
def test_a_model_that_ends_in_softmax_takes_the_steps_of_its_logits(wrap):
    model, batch = small_network(), images()
    ending = nn.Sequential(model, nn.Softmax(1))
    ending = Model("softmax", ending, TINY, task=Task(activated=True)) if wrap else ending
    tents = [Tent(each, optimizer=partial(torch.optim.SGD, lr=0.1)) for each in (model, ending)]
    logits, probabilities = ([tent(batch) for _ in range(3)][-1] for tent in tents)
    assert_close(probabilities, logits.softmax(1))


@pytest.mark.parametrize(("kind", "outputs"), [("binary", 1), ("multilabel", 5)])
def test_each_label_becomes_surer_under_its_own_sigmoid(kind, outputs):
    module, batch = nn.Sequential(small_network(), nn.Linear(5, outputs)), images()
    model = Model("labels", module, TINY, task=Task(kind))
    tent, reference = Tent(model, optimizer=partial(torch.optim.SGD, lr=0.1)), with_batch_statistics(module)
    tent(batch)
    torch.distributions.Bernoulli(logits=reference(batch)).entropy().mean().backward()
    bias = reference[0][8].bias
    assert_close(tent.model[0][8].bias, bias - 0.1 * bias.grad)
    assert_close(BNAdapt(model)(batch), BNAdapt(module)(batch))
