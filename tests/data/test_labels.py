from dataclasses import replace

import pytest
from torchvision.models import ResNet18_Weights

from unshift import UnshiftError
from unshift.data.imageset import ImageSet
from unshift.data.labels import imagenet_classes, match_labels, with_labels

TORCHVISION_NAMES = ResNet18_Weights.DEFAULT.meta["categories"]
TIMM_NAMES = list(imagenet_classes().values())


def folder(*names):
    return with_labels(ImageSet("photos", len(names), None, files=[f"{name}/a.png" for name in names]), names)


@pytest.mark.parametrize(
    ("names", "model_labels", "outputs", "expected"),
    [
        (["10", "2", "007", "3.0", "4.000e+00"], None, 11, [10, 2, 7, 3, 4]),
        (["1", "0"], ["cat", "dog"], 2, [1, 0]),
        (["10", "2"], ["2", "5", "10"], 3, [2, 0]),
        (["Sea_Lion", "cat", "CAT"], ["dog", "sea lion", "cat"], 3, [1, 2, 2]),
        (["n15075141", "n01443537"], TIMM_NAMES, 1000, [999, 1]),
        (["n15075141", "n01443537"], TORCHVISION_NAMES, 1000, [999, 1]),
        (["n15075141", "n01443537"], None, 1000, [999, 1]),
        (["goldfish", "tabby cat", "tench, Tinca tinca"], TIMM_NAMES, 1000, [1, 281, 0]),
    ],
)
def test_labels_follow_the_models_classes(names, model_labels, outputs, expected):
    assert match_labels(folder(*names), model_labels, outputs).labels.tolist() == expected


@pytest.mark.parametrize(
    ("names", "model_labels", "outputs", "cause"),
    [
        (["cat", "doog"], ["cat", "dog"], 2, "'doog'.*nearest is 'dog'"),
        (["0", "1"], ["1", "2", "3"], 3, "'0'.*not one of"),
        (["1", "2"], None, 2, "'2'.*0 to 1"),
        (["cat", "dog"], None, 3, "by index"),
        (["crane"], TIMM_NAMES, 1000, r"could be the model's outputs \[134, 517\]"),
        (["n01443537"], TIMM_NAMES[::-1], 1000, "not one of"),
    ],
)
def test_a_class_that_cannot_be_placed_is_named(names, model_labels, outputs, cause):
    with pytest.raises(UnshiftError, match=cause):
        match_labels(folder(*names), model_labels, outputs)


def test_alphabetical_order_is_never_assumed_in_silence():
    with pytest.warns(UserWarning, match="alphabetical"):
        assert match_labels(folder("dog", "cat"), None, 2).labels.tolist() == [1, 0]


@pytest.mark.filterwarnings("error")
def test_a_data_set_keeps_its_own_order_for_a_model_without_names():
    data_set = replace(folder("a", "b"), classes=["truck", "bird"], files=None)
    assert match_labels(data_set, None, 2).labels.tolist() == [0, 1]
