import copy
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

from tests.baselines.helpers import images, small_network, with_statistics
from unshift import BNAdapt, UnshiftError


def by_the_formula(model, batch, prior):
    """The paper's rule, by writing the blended statistics into each layer in turn."""
    model, stored_share = copy.deepcopy(model), prior / (prior + len(batch))
    for layer in model:
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and batch.numel() > layer.num_features:
            values = batch.transpose(0, 1).flatten(1)
            layer.running_mean = stored_share * layer.running_mean + (1 - stored_share) * values.mean(1)
            layer.running_var = stored_share * layer.running_var + (1 - stored_share) * values.var(1, correction=1)
        batch = layer(batch)
    return batch


@pytest.mark.parametrize("prior", [0, 1, 16])
@torch.no_grad()
def test_follows_the_formula_alone_and_pooled(prior):
    model, batch = small_network(), images()
    alone = torch.cat([by_the_formula(model, image[None], prior) for image in batch])
    assert_close(BNAdapt(model, prior)(batch), alone)
    assert_close(BNAdapt(model, prior, pool=True)(batch), by_the_formula(model, batch, prior))
    assert_close(BNAdapt(model, prior, pool=True)(batch[:1]), alone[:1])
    assert not torch.allclose(alone, model(batch), atol=1e-3)


@pytest.mark.parametrize("pool", [False, True])
@torch.no_grad()
def test_an_infinite_prior_is_the_model_also_where_batchnorm_applies_the_activation(pool):
    model, batch = with_statistics(timm.create_model("efficientnet_b0", num_classes=5)), torch.randn(2, 3, 64, 64)
    assert torch.equal(BNAdapt(model, math.inf, pool=pool)(batch), model(batch))
    assert not torch.allclose(BNAdapt(model, 1, pool=pool)(batch), model(batch))


def test_threads_get_the_results_of_one_call_after_another():
    adapted, batches = BNAdapt(small_network(), 1), [images() * scale for scale in range(1, 33)]
    with ThreadPoolExecutor(4) as threads:
        assert_close(list(threads.map(adapted, batches)), [adapted(batch) for batch in batches])


def test_says_when_there_is_nothing_to_adapt():
    for model in (nn.GroupNorm(1, 3), nn.BatchNorm1d(3), nn.BatchNorm2d(3, track_running_stats=False)):
        with pytest.raises(UnshiftError, match="needs BatchNorm layers"):
            BNAdapt(model)


@pytest.mark.parametrize("prior", [-1, math.nan])
def test_refuses_an_impossible_prior(prior):
    with pytest.raises(UnshiftError, match="prior"):
        BNAdapt(small_network(), prior)
