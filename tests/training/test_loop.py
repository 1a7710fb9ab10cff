from types import SimpleNamespace

import pytest
import torch
from torch import nn

from unshift import UnshiftError
from unshift.training import Recipe, fit, seeded, state


class Killed(BaseException):
    pass


def network():
    with seeded(0):
        return nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 2))


@pytest.fixture
def data():
    points = torch.randn(129, 4)
    return points, (points[:, 0] > 0).long()


def noisy(batch):
    return batch + 0.05 * torch.randn_like(batch)


def same_weights(one, other):
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def test_learns_a_rule_that_holds_on_new_points(data):
    model = network()
    history = fit(model, *data, Recipe(20, learning_rate=0.02, batch_size=32))
    fresh = torch.randn(500, 4)
    assert (model(fresh).argmax(1) == (fresh[:, 0] > 0)).float().mean() > 0.9
    assert len(history) == 20
    assert not model.training


def test_the_seed_alone_decides_the_result_and_the_global_generator_is_untouched(data):
    models = [network() for _ in range(3)]
    for model, seed in zip(models, (1, 1, 2), strict=True):
        torch.rand(3)
        before = torch.get_rng_state()
        fit(model, *data, Recipe(2), transform=noisy, seed=seed)
        assert torch.equal(before, torch.get_rng_state())
    assert same_weights(models[0], models[1])
    assert not same_weights(models[0], models[2])


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "muon"])
def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path, monkeypatch, optimizer):
    monkeypatch.setattr(state, "SECONDS_BETWEEN_SAVES", 0)
    recipe, path = Recipe(4, optimizer, 0.01, batch_size=43, decay_at=(0.6,)), tmp_path / "state"
    batches = []

    def counted(batch):
        batches.append(batch)
        if len(batches) == 8:
            raise Killed
        return noisy(batch)

    with pytest.raises(Killed):
        fit(network(), *data, recipe, transform=counted, resume=path)
    resumed, unbroken = network(), network()
    history = fit(resumed, *data, recipe, transform=counted, resume=path)
    assert history == fit(unbroken, *data, recipe, transform=noisy)
    assert same_weights(resumed, unbroken)
    assert len(batches) == 8 + 2 * 3


def test_another_runs_state_is_refused_with_what_differs(data, tmp_path):
    fit(network(), *data, Recipe(1), resume=tmp_path / "state")
    with pytest.raises(UnshiftError, match="differs in seed, images"):
        fit(network(), data[0] * 2, data[1], Recipe(1), seed=1, resume=tmp_path / "state")
    other = network()
    other[2] = nn.GELU()
    with pytest.raises(UnshiftError, match="differs in the model's identity"):
        fit(other, *data, Recipe(1), resume=tmp_path / "state")


def test_a_diverging_run_stops(data):
    with pytest.raises(UnshiftError, match="lower learning rate"):
        fit(network(), *data, Recipe(5, "sgd", 1e30))


def test_the_rate_falls_tenfold_at_each_share():
    recipe = Recipe(50, "sgd", 0.1, decay_at=(0.5, 0.8))
    assert [recipe.rate_at(epoch / 50) for epoch in (24, 25, 39, 40)] == pytest.approx([0.1, 0.01, 0.01, 0.001])


@pytest.mark.parametrize(("seconds", "is_due"), [(0.1, True), (2.0, False)])
def test_a_slow_save_is_repeated_less_often(seconds, is_due, tmp_path, monkeypatch):
    times = iter([0.0, 0.0, seconds, 30.0])
    monkeypatch.setattr(state, "time", SimpleNamespace(monotonic=lambda: next(times)))
    run = state.RunState(tmp_path / "run", {})
    run.save({"weights": torch.zeros(2)}, {})
    assert run.due == is_due
