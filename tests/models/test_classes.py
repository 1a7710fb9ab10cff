import json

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
        ("from-1.txt", "1 zebra\n2 Maine Coon\n3 éléphant"),
        ("typed.txt", "01. zebra\n02. Maine Coon\n03. éléphant"),
        ("number-last.csv", '"Maine Coon";1\n"zebra";0\n"éléphant";2'),
        ("table.csv", "Our classes\nname,id,count\nMaine Coon,2,7\nzebra,1,9\néléphant,3,9\n,,"),
        ("pandas.csv", ",class\n0,zebra\n1,Maine Coon\n2,éléphant"),
        ("header.txt", "id name\n1 zebra\n2 Maine Coon\n3 éléphant"),
        ("column.csv", '"zebra";\n"Maine Coon";\n"éléphant";'),
        ("row.csv", "zebra;Maine Coon;éléphant"),
        ("synsets.txt", "n02391049 zebra\nn02123159 Maine Coon\nn02504458 éléphant"),
        ("printed.txt", "{0: 'zebra',\n 1: 'Maine Coon',\n 2: 'éléphant'}"),
        ("keras.json", '{"0": ["n1", "zebra"], "2": ["n3", "éléphant"], "1": ["n2", "Maine Coon"]}'),
        ("from-1.json", '{"1": "zebra", "2": "Maine Coon", "3": "éléphant"}'),
        ("pairs.json", '[[1, "Maine Coon"], [0, "zebra"], [2, "éléphant"]]'),
        ("coco.json", json.dumps({"categories": [{"id": at, "name": name} for at, name in enumerate(NAMES, 1)]})),
    ],
)
def test_files(name, text, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    assert read_classes(str(tmp_path / name)) == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["20 km/h", "30 km/h"],
        ["1 star", "2 stars", "3 stars"],
        ["grade 0", "grade 1"],
        ["class 1", "class 2"],
        ["001.Albatross", "002.Auklet"],
        ["1", "2", "3"],
        ["4:3", "16:9"],
        ["-", "NA", "None", "a", "A"],
        ["tench, Tinca tinca", "Pepper,_bell"],
    ],
    ids=str,
)
def test_names_that_only_look_numbered_stay_whole(names, tmp_path):
    (tmp_path / "classes.txt").write_text("\n".join(names))
    assert read_classes(tmp_path / "classes.txt") == names


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "", "holds no names"),
        ("a.csv", "index,name", "holds no names"),
        ("a.csv", "index\n0\n1", "holds no names"),
        ("a.txt", "1 heron\n2 robin\n4 swift", "without gaps.*3 is absent"),
        ("a.json", '{"n01": "heron", "n02": "robin"}', "which output"),
        ("a.json", '["heron", null]', "None where a name"),
        ("a.json", json.dumps({str(at): f"flower {at}" for at in range(12, 0, -1)}), "10 comes before 2"),
    ],
)
def test_a_file_that_leaves_the_order_open_is_refused(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(UnshiftError, match=cause):
        read_classes(tmp_path / name)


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
