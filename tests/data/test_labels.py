from dataclasses import replace

import numpy as np
import pytest
from torchvision.models import ResNet18_Weights

from unshift import UnshiftError
from unshift.data.imageset import ImageSet
from unshift.data.labels import check_class_order, imagenet_classes, match_labels, with_label_sets, with_labels

TORCHVISION_NAMES = ResNet18_Weights.DEFAULT.meta["categories"]
TIMM_NAMES = list(imagenet_classes().values())


def folder(*names):
    return with_labels(ImageSet("photos", len(names), None, files=[f"{name}/a.png" for name in names]), names)


@pytest.mark.parametrize(
    ("names", "model_labels", "outputs", "expected"),
    [
        (["10", "2", "007", "3.0", "4.000e+00"], None, 11, [10, 2, 7, 3, 4]),
        (["1", "0"], ["cat", "dog"], 2, [1, 0]),
        (["A", "a", "B"], ["a", "b", "A"], 3, [2, 0, 1]),
        (["-1.0", "1"], ["+1", "-1"], 2, [1, 0]),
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
        (["aA"], ["aa", "AA"], 2, "spell it exactly"),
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
    with pytest.warns(UserWarning, match="'A' first"):
        assert match_labels(folder("a", "A"), None, 2).assumed_classes == ["A", "a"]


@pytest.mark.filterwarnings("error")
def test_a_data_set_keeps_its_own_order_for_a_model_without_names():
    data_set = replace(folder("a", "b"), classes=["truck", "bird"], files=None)
    assert match_labels(data_set, None, 2).labels.tolist() == [0, 1]


def test_several_labels_an_image_become_a_column_for_each_output():
    images = with_label_sets(folder("a", "b", "c"), [["dog"], ["Cat", "dog"], []])
    assert match_labels(images, ["dog", "bird", "cat"], 3).labels.tolist() == [[1, 0, 0], [1, 0, 1], [0, 0, 0]]


def answers(names, order, accuracy=1.0):
    """Those of a model whose outputs are the classes in `order`."""
    rng = np.random.default_rng(0)
    right = np.array([order.index(name) for name in names])
    return np.where(rng.random(len(names)) < accuracy, right, rng.integers(len(order), size=len(names)))


NUMBERS = [str(number) for number in range(12)]


@pytest.mark.filterwarnings("ignore:The model has no class names")
@pytest.mark.parametrize(
    ("order", "each", "accuracy"),
    [
        (sorted(NUMBERS), 1, 1.0),
        (sorted(NUMBERS), 20, 0.5),
        (["dog", "cat"], 1, 1.0),
        (["dog", "cat"], 4, 1.0),
        (["rock", "paper", "scissors"], 20, 0.7),
        ([*"abcdefghji"], 10, 0.95),
    ],
)
def test_another_order_that_fits_far_better_is_shown(order, each, accuracy):
    names = sorted(order) * each
    with pytest.raises(UnshiftError, match=f"order {','.join(order)} far better.*--classes"):
        check_class_order(match_labels(folder(*names), None, len(order)), answers(names, order, accuracy))
    check_class_order(match_labels(folder(*names), order, len(order)), answers(names, sorted(order)))


@pytest.mark.parametrize("each", [1, 2, 5, 50])
@pytest.mark.parametrize("accuracy", [0, 0.3, 0.9])
def test_a_weak_model_is_not_taken_for_one_in_another_order(accuracy, each):
    names = NUMBERS * each
    images = match_labels(folder(*names), None, 12)
    assert check_class_order(images, answers(names, NUMBERS, accuracy)) is None


def test_a_model_that_guesses_between_two_absent_classes_is_not_taken_for_one_in_another_order():
    images = match_labels(folder(*["2", "3"] * 100), None, 4)
    assert check_class_order(images, np.random.default_rng(0).integers(2, size=200)) is None


def test_a_model_that_gives_one_answer_is_not_taken_for_one_in_another_order():
    images = match_labels(folder(*["0"] * 90, *["1"] * 10), None, 2)
    assert check_class_order(images, np.ones(100)) is None


@pytest.mark.filterwarnings("ignore:The model has no class names")
def test_columns_in_another_order_than_a_multilabel_models_are_shown():
    truth = np.random.default_rng(0).random((60, 3)) < 0.3
    sets = [[name for name, has in zip("xyz", row, strict=True) if has] for row in truth]
    images = match_labels(with_label_sets(folder(*"a" * 60), sets, "xyz"), None, 3)
    check_class_order(images, truth)
    with pytest.raises(UnshiftError, match="order z,x,y "):
        check_class_order(images, truth[:, [2, 0, 1]])


def test_labels_that_are_matched_stay_so_though_two_classes_share_a_name():
    names = ["crane", "crane", "cat"]
    images = ImageSet("val", 3, lambda index: None, labels=np.array([1, 0, 1]), classes=["0", "1"])
    assert match_labels(match_labels(images, names, 3), names, 3).labels.tolist() == [1, 0, 1]
