import pytest
import torch
from torch import nn

from tests.models.nets import GIVEN, Ending, Net
from unshift import UnshiftError
from unshift.loading import load
from unshift.models.loading import count_outputs
from unshift.models.model import task_of


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    ("outputs", "ending", "given", "task"),
    [
        (4, nn.Identity(), None, "multiclass"),
        (4, torch.squeeze, None, "multiclass"),
        (4, lambda logits: logits[..., None, None], None, "multiclass"),
        (4, nn.Softmax(1), None, "multiclass"),
        (4, nn.LogSoftmax(1), None, "multiclass"),
        (4, lambda logits: logits.softmax(1).log(), None, "multiclass"),
        (4, lambda logits: logits.exp() / logits.exp().sum(1, keepdim=True), None, "multiclass"),
        (2, nn.Identity(), "binary", "multiclass"),
        (1, nn.Identity(), None, "binary"),
        (1, torch.squeeze, "binary", "binary"),
        (1, nn.Sigmoid(), None, "binary"),
        (1, lambda logits: {"score": torch.sigmoid(logits)[:, 0]}, None, "binary"),
        (1, lambda logits: (logits.sigmoid() + logits.sigmoid()) / 2, None, "binary"),
        (4, nn.Identity(), "multilabel", "multilabel"),
        (4, nn.Sigmoid(), "multilabel", "multilabel"),
        (4, nn.Sigmoid(), None, "multilabel"),
    ],
)
def test_every_ending_gives_the_models_own_probabilities(outputs, ending, given, task, batch):
    net, images = Ending(outputs, ending).eval(), torch.randn(batch, 3, 8, 8)
    model, logits = load(net, task=given, **GIVEN), Net.forward(net, images)
    expected = logits.softmax(1) if task == "multiclass" else logits.sigmoid()
    if task == "binary":
        expected = torch.cat([1 - expected, expected], 1)
    assert (model.task, count_outputs(model)) == (task, expected.shape[1])
    torch.testing.assert_close(model.task.probabilities(model.logits(images)), expected)


def test_one_squeezed_number_is_a_regressors_unless_classes_are_named():
    with pytest.raises(UnshiftError, match=r"regressor.*takes classifiers.*--task binary"):
        load(Ending(1, torch.squeeze), **GIVEN)
    assert load(Ending(1, torch.squeeze), classes=["good", "faulty"], **GIVEN).task == "binary"


@pytest.mark.parametrize("ending", [nn.Identity(), lambda logits: logits * logits.sigmoid()])
def test_logits_that_happen_to_lie_between_0_and_1_are_logits(ending):
    net = Ending(1, ending)
    nn.init.zeros_(net.fc.weight)
    nn.init.constant_(net.fc.bias, 0.4)
    assert not load(net, **GIVEN).task.activated


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (lambda logits: [{"boxes": torch.zeros(2, 4), "scores": row} for row in logits], "detector"),
        (lambda logits: {"logits": logits[:, None], "pred_boxes": logits}, "detector"),
        (lambda logits: logits[..., None].expand(-1, -1, 5), r"shape \(2, 4, 5\)"),
        (lambda logits: logits.argmax(1), "decisions"),
        (lambda logits: logits.sum(), r"shape \(\)"),
    ],
)
def test_what_is_no_classifier_is_told_what_is_taken(ending, cause):
    with pytest.raises(UnshiftError, match=f"{cause}.*takes an image classifier"):
        load(Ending(4, ending), **GIVEN)
    with pytest.raises(UnshiftError, match=cause):
        task_of(Ending(4, ending), torch.randn(1, 3, 8, 8))


@pytest.mark.parametrize(
    ("ending", "task", "cause"),
    [
        (nn.Identity(), "regression", "takes an image classifier"),
        (nn.Identity(), "multi-label", "did you mean 'multilabel'"),
        (nn.Identity(), "binary", "4 outputs"),
        (nn.Softmax(1), "multilabel", "softmax"),
    ],
)
def test_a_task_that_cannot_be(ending, task, cause):
    with pytest.raises(UnshiftError, match=cause):
        load(Ending(4, ending), task=task, **GIVEN)
