"""What both baselines owe their caller."""

import copy
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from tests.baselines.helpers import images, small_network, with_statistics
from unshift import BNAdapt, Tent, UnshiftError

pytestmark = pytest.mark.parametrize(
    "method", [BNAdapt, partial(BNAdapt, pool=True), Tent], ids=["bn-adapt", "pooled", "tent"]
)


def test_the_callers_model_is_as_it_was(method):
    model = small_network().train()
    before = copy.deepcopy(model.state_dict())
    adapted = method(model).train()
    adapted(images())
    with pytest.raises(RuntimeError):
        adapted(torch.randn(2, 3, 9, 9))
    assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert all(layer.training and not layer._forward_pre_hooks for layer in model.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


def test_one_nan_pixel_affects_only_its_image_now_and_later(method):
    model, batch, later = small_network(), images(), images()
    batch[0, 1, 2, 3] = torch.nan
    poisoned, spared = method(model), method(model)
    output = poisoned(batch)
    assert output[0].isnan().all()
    assert_close(output[1:], spared(batch[1:]))
    assert_close(poisoned(later), spared(later))


def test_blank_images_give_finite_output(method):
    assert method(small_network())(torch.zeros(2, 3, 8, 8)).isfinite().all()


def test_low_precision_and_channels_last_stay_close(method):
    model, batch = small_network(), images(16)
    expected = method(model)(batch)
    assert_close(method(model)(batch.to(memory_format=torch.channels_last)), expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(method(model)(batch).float(), expected, atol=0.1, rtol=0)
    for dtype in (torch.bfloat16, torch.float16):
        assert_close(method(model).to(dtype)(batch.to(dtype)).float(), expected, atol=0.1, rtol=0)


def test_a_copy_is_independent_and_gives_the_same_results(method):
    original, batch = method(small_network()), images()
    twin = copy.deepcopy(original)
    assert_close([original(batch) for _ in range(3)], [twin(batch) for _ in range(3)], atol=0, rtol=0)


def test_a_transformers_model_keeps_its_call_and_return_type(method):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=3)
    model, batch = with_statistics(transformers.ResNetForImageClassification(config)), torch.randn(3, 3, 32, 32) * 3
    output, plain = method(model)(pixel_values=batch), model(pixel_values=batch)
    assert type(output) is type(plain)
    assert output.logits.shape == (3, 3)
    assert not torch.allclose(output.logits, plain.logits)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_model_is_refused(method):
    with pytest.raises(UnshiftError, match="TorchScript"):
        method(torch.jit.script(small_network()))
