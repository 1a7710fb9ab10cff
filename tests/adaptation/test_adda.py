import copy
import json
import warnings

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import unshift
from tests.adaptation.shapes import LABELS, QUICK, SOURCE, TARGET, accuracy, faded, same_weights, shapes, trained
from unshift.adaptation.adda import inputs
from unshift.adaptation.adda.adversarial import new_discriminator
from unshift.adaptation.adda.refinement import RefinementStage
from unshift.evidence import domain

pytestmark = pytest.mark.filterwarnings("ignore:The discriminator dominated", "ignore:.*collapsed to one class")


@pytest.mark.parametrize(
    ("batch_norm", "target"), [(False, TARGET), (True, 1 - shapes(LABELS, seed=1))], ids=["faded", "inverted"]
)
def test_the_defaults_recover_a_shifted_domain(batch_norm, target):
    model = trained(batch_norm)
    result = unshift.adda(*model, SOURCE, target)
    assert accuracy(model, target) < 0.7
    assert accuracy(result.model, target) > 0.97


@pytest.mark.parametrize("align", ["features", "logits"])
def test_the_published_method_helps_alone(align):
    model = trained(batch_norm=True)
    result = unshift.adda(*model, SOURCE, TARGET, refine=False, align=align, steps=60)
    assert accuracy(result.model) > accuracy(model) + 0.25
    assert {entry["stage"] for entry in result.history} == {"source", "adversarial"}


def test_the_adversarial_game_aligns_an_encoder_without_batch_norm():
    model, target = trained(), shapes(LABELS, seed=1) + 0.25
    result = unshift.adda(*model, SOURCE, target, refine=False, learning_rate=1e-3)
    assert accuracy(model, target) < 0.8
    assert accuracy(result.model, target) > 0.95


def test_a_skewed_target_is_not_forced_into_balance():
    labels = torch.tensor([2] * 180 + [0] * 60)
    target = faded(shapes(labels, seed=1))
    result = unshift.adda(*trained(), SOURCE, target)
    assert accuracy(result.model, target, labels) > 0.97


def test_refinement_starts_from_what_the_published_method_returns(monkeypatch):
    published = unshift.adda(*trained(batch_norm=True), SOURCE, TARGET, refine=False, **QUICK).model
    starts = []
    monkeypatch.setattr(RefinementStage, "start_from", lambda _, network: starts.append(copy.deepcopy(network)))
    unshift.adda(*trained(batch_norm=True), SOURCE, TARGET, **QUICK)
    assert same_weights(starts[0], published)
    assert not same_weights(published, trained(batch_norm=True))


def test_the_history_tells_the_story_as_json():
    history = unshift.adda(*trained(), SOURCE, TARGET, **QUICK).history
    assert json.loads(json.dumps(history)) == history
    steps = [entry["step"] for entry in history]
    assert (steps[0], steps[-1], steps) == (0, 24, sorted(set(steps)))
    assert sum(entry["chosen"] for entry in history) == 1
    assert {"discriminator_loss", "encoder_loss", "discriminator_accuracy"} < history[1].keys()
    assert history[-1]["self_training_loss"] > 0
    with torch.no_grad():
        shares = trained()(TARGET).argmax(1).bincount(minlength=4) / len(TARGET)
    assert history[0]["class_shares"] == pytest.approx(shares.tolist())


def test_the_callers_modules_and_generator_are_untouched(capsys):
    model = trained(batch_norm=True).train()
    model.zero_grad()
    model[1].bias.requires_grad_(False)
    before, generator, target = copy.deepcopy(model), torch.get_rng_state(), TARGET.clone()
    result = unshift.adda(*model, SOURCE, target, **QUICK)

    assert not same_weights(result.model.encoder, model[0])
    assert same_weights(result.model.classifier, model[1])
    for weight in result.model.parameters():
        weight.data.zero_()
    assert same_weights(model, before)
    assert all(module.training for module in model.modules())
    assert [weight.requires_grad for weight in model.parameters()] == [
        each.requires_grad for each in before.parameters()
    ]
    assert all(weight.grad is None for weight in model.parameters())
    assert torch.equal(torch.get_rng_state(), generator)
    assert torch.equal(target, TARGET)
    assert capsys.readouterr() == ("", "")


def test_the_seed_decides_the_result_and_labels_do_not():
    def history(source, target, seed=0):
        return unshift.adda(*trained(batch_norm=True), source, target, seed=seed, **QUICK).history

    plain = history(SOURCE, TARGET)
    assert history(TensorDataset(SOURCE, LABELS), DataLoader(TensorDataset(TARGET, LABELS.flip(0)), 7)) == plain
    assert history(iter(SOURCE.split(50)), (image for image in TARGET)) == plain
    assert history(SOURCE, TARGET, seed=1) != plain


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_it_trains_in_any_mode(mode):
    model = trained()
    expected = unshift.adda(*model, SOURCE, TARGET, **QUICK).history
    with mode():
        assert unshift.adda(*model, SOURCE.clone(), TARGET.clone(), **QUICK).history == expected


def test_a_bfloat16_model_comes_back_as_one():
    result = unshift.adda(*trained(batch_norm=True).bfloat16(), SOURCE.bfloat16(), TARGET.bfloat16(), **QUICK)
    assert accuracy(result.model, TARGET.bfloat16()) > 0.9


def test_a_classifier_may_end_in_its_softmax():
    encoder, head = trained(batch_norm=True)
    result = unshift.adda(encoder, nn.Sequential(head, nn.Softmax(1)), SOURCE, TARGET, **QUICK)
    plain = unshift.adda(encoder, head, SOURCE, TARGET, **QUICK)
    assert result.history[-1]["self_training_loss"] == pytest.approx(plain.history[-1]["self_training_loss"], rel=0.05)
    torch.testing.assert_close(result.model(TARGET).sum(1), torch.ones(len(TARGET)))


def test_features_may_be_maps():
    encoder, head = trained(batch_norm=True)
    result = unshift.adda(encoder[:-2], nn.Sequential(encoder[-2:], head), SOURCE, TARGET, align="features", **QUICK)
    assert accuracy(result.model) > 0.9


def test_log_softmax_on_the_discriminator_changes_nothing():
    def losses(discriminator):
        history = unshift.adda(*trained(), SOURCE, TARGET, refine=False, discriminator=discriminator, **QUICK).history
        return [entry["encoder_loss"] for entry in history[1:]]

    with_it = losses(lambda width: nn.Sequential(new_discriminator(width), nn.LogSoftmax(1)))
    assert with_it == pytest.approx(losses(new_discriminator), rel=1e-2)


def test_a_long_stream_is_sampled_from_end_to_end(monkeypatch):
    monkeypatch.setattr(domain, "MOST_IN_MEMORY", 100)
    stream = (torch.full((50, 1, 2, 2), start / 40) for start in range(40))
    _, kept = inputs.gather_domains(torch.rand(10, 1, 2, 2), stream, seed=0)
    assert len(kept) == 100
    assert 0.35 < kept.mean() < 0.65


@pytest.mark.parametrize("target", [TARGET * 255, (TARGET * 255).byte()])
def test_pixels_in_another_range_are_refused_before_training(target):
    model = trained()
    model[0].register_forward_hook(lambda *_: pytest.fail("the work started"))
    with pytest.raises(ValueError, match=r"Source pixels lie in \S+\.\.1 and target pixels in 12\d\.\.20\d"):
        unshift.adda(*model, SOURCE, target)


def test_one_normalised_domain_is_pointed_out_but_noise_is_not():
    source = SOURCE.round()
    with pytest.warns(UserWarning, match="only one of them was normalised"):
        inputs.gather_domains(source, (source - 0.13) / 0.31, seed=0)
    with warnings.catch_warnings(action="error"):
        inputs.gather_domains(source, source + torch.randn_like(source), seed=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": TARGET.repeat(1, 3, 1, 1)}, r"\(1, 12, 12\) and target images \(3, 12, 12\)"),
        ({"target": [TARGET, TARGET[..., :8]]}, "target images differ in shape"),
        ({"target": TARGET[:0]}, "at least 8 target images, and there are 0"),
        ({"source": SOURCE.where(SOURCE < 0.99, torch.nan)}, "source images hold NaN"),
        ({"source": SOURCE[..., :8], "target": TARGET[..., :8]}, r"cannot take images of shape \(1, 12, 8\)"),
        ({"classifier": nn.Unflatten(1, (4, 4))}, "one row of scores"),
        ({"encoder": nn.Flatten()}, "no weights"),
        ({"align": "logit"}, "did you mean 'logits'"),
        ({"steps": -1}, "steps must be"),
        ({"batch_size": 1}, "batch_size must be"),
        ({"learning_rate": 0}, "above 0"),
        ({"discriminator": lambda width: nn.Linear(width, 1)}, r"to \(batch, 2\)"),
    ],
)
def test_bad_input_is_refused(change, message):
    encoder, classifier = trained()
    with pytest.raises(ValueError, match=message):
        unshift.adda(**{"encoder": encoder, "classifier": classifier, "source": SOURCE, "target": TARGET} | change)
