import numpy as np
import pytest
import torchvision

from tests.data.pictures import save_pictures
from tests.models.nets import GIVEN, Net
from unshift import UnshiftError
from unshift.loading import load
from unshift.models.classes import read_classes

NAMES = ["zebra", "Maine Coon", "éléphant"]


@pytest.mark.parametrize(
    "given",
    [NAMES, np.array(NAMES), ", ".join(NAMES), dict(enumerate(NAMES)), {"éléphant": 2, "zebra": 0, NAMES[1]: 1}],
)
def test_lists_and_mappings(given):
    assert load(Net(), classes=given, **GIVEN).classes == NAMES


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "\ufeffzebra\r\nMaine Coon\r\néléphant\r\n\r\n"),
        ("labels.txt", "1 Maine Coon\n0 zebra\n2 éléphant"),
        ("classes.csv", "zebra,Maine Coon,éléphant\n"),
        ("classes.json", '["zebra", "Maine Coon", "éléphant"]'),
        ("config.json", '{"id2label": {"2": "éléphant", "0": "zebra", "1": "Maine Coon"}}'),
    ],
)
def test_files(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    assert read_classes(str(tmp_path / name)) == NAMES


def test_a_folder_gives_the_order_that_the_model_was_trained_with(tmp_path):
    save_pictures(tmp_path, [f"{split}/{name}/a.png" for split in ("train", "val") for name in (2, 10, "ant", "Bee")])
    expected = torchvision.datasets.ImageFolder(tmp_path / "train").classes
    (tmp_path / "train" / ".ipynb_checkpoints").mkdir()
    assert read_classes(tmp_path / "train") == read_classes(tmp_path) == expected == ["10", "2", "Bee", "ant"]


@pytest.mark.parametrize(
    ("outputs", "given", "cause"),
    [
        (3, ["a", "b"], "has 3 outputs, and 2 class names were given"),
        (1, ["a", "b", "c"], "one logit, which needs 2"),
        (3, "clases.txt", "not a file"),
        (3, {"a", "b", "c"}, "no order"),
        (3, "a,,c", "a name for each"),
        (3, {"a": 1, "b": 2, "c": 3}, "from 0"),
    ],
)
def test_refusals(outputs, given, cause):
    with pytest.raises(UnshiftError, match=cause):
        load(Net(outputs), classes=given, **GIVEN)
