"""Runs that go wrong, and the checkpoint that comes back from them."""

import pytest
import torch
from torch import nn

import unshift
from tests.adaptation.shapes import LABELS, SOURCE, TARGET, accuracy, same_weights, shapes, trained
from unshift.adaptation.adda.adversarial import AdversarialStage
from unshift.adaptation.adda.selection import chosen_checkpoint, find_merge

UNSHIFTED = shapes(LABELS, seed=1)


class Rigged(nn.Module):
    """A discriminator that cannot learn, and calls "source" whatever `reward` likes in the logits."""

    def __init__(self, reward):
        super().__init__()
        self.reward, self.idle = reward, nn.Parameter(torch.zeros(()))

    def forward(self, logits):
        reward = self.reward(logits) + 0 * self.idle
        return torch.stack([-reward, reward], 1)


def run_rigged(reward):
    options = {"refine": False, "align": "logits", "steps": 100, "learning_rate": 3e-3}
    return unshift.adda(*trained(), SOURCE, UNSHIFTED, discriminator=lambda _: Rigged(reward), **options)


def test_a_collapse_is_noticed_and_undone():
    with pytest.warns(UserWarning, match=r"collapsed to one class \(100% are class 3\), so the best healthy"):
        result = run_rigged(lambda logits: logits.log_softmax(1)[:, 3])
    assert result.history[-1]["class_spread"] == pytest.approx(1)
    assert accuracy(result.model, UNSHIFTED) > 0.98


def test_a_merge_is_noticed_and_undone():
    def ring_instead_of_bar(logits):
        return logits.log_softmax(1)[:, 1:].logsumexp(1) + (logits[:, 2] - logits[:, 0]).clamp(max=0)

    with pytest.warns(UserWarning, match="class 0 merged into class 2, so the best healthy"):
        result = run_rigged(ring_instead_of_bar)
    assert result.history[-1]["class_shares"][0] == 0
    assert accuracy(result.model, UNSHIFTED) > 0.98


def test_emptying_a_class_that_the_target_lacks_is_no_merge():
    truth = torch.arange(200) // 100
    neighbours = truth[:, None] * 100 + torch.randint(100, (200, 5))
    strays = truth.where(torch.arange(200) % 3 > 0, 2 + truth)
    assert find_merge(strays, truth, neighbours, 4) is None
    assert find_merge(truth, torch.zeros_like(truth), neighbours, 4) == (1, 0)


def test_diverged_weights_are_never_returned():
    with pytest.warns(UserWarning, match="NaN or infinite"):
        result = unshift.adda(*trained(), SOURCE, UNSHIFTED, steps=6, refine_steps=12, learning_rate=1e30)
    assert same_weights(result.model, trained())


def script(monkeypatch, change):
    """Replace each adversarial round by `change(encoder, step)`."""

    def train(stage, steps, _):
        with torch.no_grad():
            change(stage.network.encoder, steps.stop)
        return {"discriminator_accuracy": 0.5}

    monkeypatch.setattr(AdversarialStage, "train", train)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_run_that_peaks_at_step_20_is_cut_there(monkeypatch):
    model, tested = trained(batch_norm=True), {}

    def improve_then_decay(encoder, step):
        if step <= 30:
            encoder[1].momentum = step / 30
            encoder[1].train()(encoder[0](TARGET))
        else:
            encoder[-1].weight += 0.4 * torch.randn_like(encoder[-1].weight)
        tested[step] = accuracy(nn.Sequential(encoder, model[1]).eval())

    script(monkeypatch, improve_then_decay)
    result = unshift.adda(*model, SOURCE, TARGET, refine=False, steps=1000)
    assert tested[1000] < 0.7
    assert accuracy(result.model) >= max(tested.values()) - 0.01 > accuracy(model) + 0.25


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_step_0_is_returned_when_training_only_harms(monkeypatch):
    script(monkeypatch, lambda encoder, _: encoder[-1].weight.add_(torch.randn_like(encoder[-1].weight)))
    result = unshift.adda(*trained(), SOURCE, UNSHIFTED, refine=False)
    assert chosen_checkpoint(result.history)["step"] == 0
    assert same_weights(result.model, trained())


def test_a_dominant_discriminator_is_explained():
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        unshift.adda(*trained(), SOURCE, TARGET, refine=False, steps=250, learning_rate=1e-9)
    assert any("discriminator dominated" in str(warning.message) for warning in caught)


@pytest.mark.filterwarnings("error")
def test_a_healthy_run_is_silent():
    assert accuracy(unshift.adda(*trained(), SOURCE, UNSHIFTED, steps=50, refine_steps=50).model, UNSHIFTED) > 0.98


def test_a_blank_target_gives_the_source_model_back():
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        result = unshift.adda(*trained(), SOURCE, torch.zeros(20, 1, 12, 12), steps=6, refine_steps=12)
    assert any("no checkpoint was healthy" in str(warning.message) for warning in caught)
    assert same_weights(result.model, trained())
