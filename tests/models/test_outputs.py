"""Models that return more than their scores, or no scores at all."""

import re

import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn.functional import normalize

import unshift
from tests.data.pictures import picture
from tests.models.nets import GIVEN, Net, assert_same_function
from unshift import UnshiftError, load


class Returning(Net):
    def __init__(self, outputs, classes=3):
        super().__init__(classes)
        self.projection, self.outputs = nn.Linear(4, 6), outputs

    def forward(self, images):
        features = self.body(images)
        return self.outputs(features, self.fc(features), self.projection(features))


def assert_scores(model, net):
    images = torch.randn(3, 3, 8, 8)
    torch.testing.assert_close(model.logits(images), Net.forward(net.eval(), images))


@pytest.mark.parametrize("classes", [3, 4])  # the features are 4 wide
@pytest.mark.parametrize(
    "outputs",
    [
        lambda features, scores, _: (features, scores),
        lambda features, scores, _: (scores, features),
        lambda features, scores, _: [normalize(features), scores, scores.softmax(1)],
        lambda features, scores, _: {"embedding": features, "out": scores},
        lambda features, scores, _: (features[..., None, None].expand(-1, -1, 2, 2), (None, scores)),
        lambda _, scores, other: {"other": other, "logits": scores},
        lambda _, scores, other: (other, {"logits": scores}),
    ],
)
def test_the_scores_are_found_beside_the_features(outputs, classes):
    net = Returning(outputs, classes)
    assert_scores(load(net, **GIVEN), net)


def test_two_heads_are_told_apart_by_the_class_names_or_by_the_user():
    net = Returning(lambda _, scores, other: (other, scores))
    assert_scores(load(net, classes="a,b,c", **GIVEN), net)
    with pytest.raises(UnshiftError, match=r"output\[0\] of width 6 and output\[1\] of width 3") as refusal:
        load(net, **GIVEN)
    exec(re.search(r"as after (.*)\.$", str(refusal.value))[1], {"model": net})
    assert_scores(load(net, **GIVEN), net)


def test_every_verb_reads_the_same_scores(tmp_path):
    net, images = Returning(lambda features, scores, _: (features, scores)).eval(), torch.rand(40, 3, 8, 8)
    model, expected = load(net, **GIVEN), net(images)[1].detach()
    corrected = load(model, calibration=unshift.calibrate(model, images))
    assert corrected.logits(images).shape == expected.shape
    for each in (model, net):
        methods = {"tent": unshift.Tent(each), "same": net}
        result = unshift.evaluate(each, (images, expected.argmax(1)), corruptions="none", methods=methods)
        assert result.clean["plain"].top1 == result.clean["same"].top1 == 100
    unshift.export_onnx(net, images, tmp_path / "model.onnx")
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images.numpy()})
    torch.testing.assert_close(torch.from_numpy(exported), expected)


def test_a_regressor_is_calibrated_and_saved_and_never_read_as_a_classifier(tmp_path):
    load(net := Net(), task="none", **GIVEN).save(tmp_path / "model")
    model, photos = load(net, weights=tmp_path / "model"), [picture(seed) for seed in range(40)]
    unshift.calibrate(model, photos).save(tmp_path / "calibration")
    corrected = load(net, weights=tmp_path / "model", calibration=tmp_path / "calibration")
    assert (corrected.task, corrected(model.preprocess(photos[:2])).shape) == ("none", (2, 3))
    unshift.export_onnx(model, tmp_path / "model.onnx")
    assert "task" not in onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta().custom_metadata_map
    assert unshift.tune(model, corrected.calibration, photos, shifts=["contrast"], steps=1, features="fc").tuning
    for verb in (
        lambda: unshift.predict(model, photos),
        lambda: unshift.evaluate(model, photos, labels=[0, 1] * 20),
        lambda: unshift.tune(model, corrected.calibration, photos),
    ):
        with pytest.raises(UnshiftError, match="has the task none"):
            verb()


def test_a_module_whose_train_returns_nothing():
    class Frozen(Net):
        def train(self, mode=True):
            super().train(mode)
            self.body[1].eval()

    net, images = Frozen(), torch.rand(40, 3, 8, 8)
    model = load(net, **GIVEN)
    net.eval()
    assert_same_function(model, nn.Sequential(net))
    result = unshift.evaluate(net, (images, net(images).argmax(1)), unshift.calibrate(net, images), corruptions="none")
    assert (result.clean["plain"].top1, len(result.methods)) == (100, 4)
