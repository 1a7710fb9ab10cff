"""Several models in one evaluation."""

import copy
import json

import pytest
import torch
from torch import nn

from tests.cli.helpers import run, succeed
from tests.evaluation.helpers import NAMES, labelled, loaded, save_classes, trained, untrained
from unshift import UnshiftError, evaluate, predict
from unshift.data.sources import open_images


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_classes(tmp_path_factory.mktemp("rivals") / "test", 60, NAMES)


def with_outputs(rows, bias=0.0):
    """The trained model with its outputs in this order, the last one's bias raised."""
    module = copy.deepcopy(trained())
    module[-1] = nn.Linear(6, len(rows))
    module[-1].load_state_dict({name: tensor[rows] for name, tensor in trained()[-1].state_dict().items()})
    module[-1].bias.data[-1] += bias
    return module


def test_the_command_scores_both_and_names_both(folder, tmp_path):
    loaded(untrained()).save(old := tmp_path / "old.safetensors")
    loaded().save(new := tmp_path / "new.safetensors")
    model, images = ("--model", "tests.evaluation.helpers:untrained"), ("evaluate", folder, "--corruption", "none")
    alone = [
        json.loads(succeed(*images, *model, "--weights", file, "--method", "plain", "--json").stdout)
        for file in (old, new)
    ]
    before, after = (each["clean"]["scores"]["plain"]["top1"] for each in alone)
    text = succeed(*images, *model, "--weights", old, *model, "--weights", new, "-o", tmp_path / "page.html").stdout
    assert f"new.safetensors raises accuracy from old.safetensors's {before:.1f}% to {after:.1f}%" in text
    assert "plain" not in text + (tmp_path / "page.html").read_text().partition("<body")[2]
    text = succeed(*images, *model, "--weights", new, *model, "--weights", old).stdout
    assert f"new.safetensors gets {after:.1f}% right" in text
    assert f"old.safetensors is worse at {before:.1f}%" in text
    assert run(*images, *model, "--weights", old, "--weights", new).exit_code == 2


@pytest.mark.parametrize("own", [{"size": 20}, {"size": 10, "resize": 40}, {"mean": 0.4}])
def test_each_model_gets_its_own_pixels(own, folder):
    options = {"corruptions": "gaussian_noise", "severities": [1, 3], "limit": 45, "batch_size": 16, "suite": "cifar10"}
    first, second = loaded(), loaded(**own)
    both = evaluate([first, second], folder, **options)
    for model, name in zip((first, second), both.methods, strict=True):
        alone = evaluate(model, folder, methods=[], **options)
        assert both.confusion[name] == alone.confusion["plain"]
        assert both.corrupted[name].top1 == alone.corrupted["plain"].top1
    assert (both.confusion["plain"], both.corrupted["plain"].top1) != (both.confusion[name], both.corrupted[name].top1)


def test_classes_are_matched_by_name(folder):
    turned = loaded(with_outputs([2, 0, 1]), classes=["empty", "across", "down"])
    more = loaded(with_outputs([0, 1, 2, 1], bias=1e-3), classes=[*NAMES, "new"])
    result = evaluate([loaded(), turned, more], folder, corruptions="none")
    plain, same, other = ([row[name].predicted for row in result.by_class.values()] for name in result.methods)
    assert plain[1] > 0
    assert (same, other) == (plain, [plain[0], 0, plain[2]])


def test_what_cannot_be_compared(folder):
    with pytest.raises(UnshiftError, match="in its classes, such as 'blank'"):
        evaluate([loaded(), loaded(classes=["across", "down", "blank"])], folder)
    with pytest.raises(UnshiftError, match="is a multilabel model"):
        evaluate([loaded(), loaded(task="multilabel")], folder)
    with pytest.raises(UnshiftError, match="on the same tensors"):
        evaluate([loaded(), loaded(mean=0)], labelled(6))
    with pytest.raises(UnshiftError, match=r"those that unshift\.load gives"):
        evaluate([loaded(), torch.nn.Identity()], folder)


def test_images_that_a_model_learnt_from_are_counted(folder):
    adapted = loaded().replace(name="adapted", learnt_from=map(open_images(folder).key, range(7)))
    (note,) = evaluate([loaded(), adapted], folder, corruptions="none").notes
    assert note.startswith("7 of the 60 images were used to adapt adapted")


def test_a_class_that_only_the_new_model_has_counts_against_the_old(folder):
    old, new = loaded(with_outputs([0, 1]), classes=NAMES[:2]).replace(name="old"), loaded().replace(name="new")
    result = evaluate([old, new], folder, corruptions="none")
    assert (result.by_class[NAMES[2]]["plain"].recall, result.by_class[NAMES[2]]["new"].recall) == (0, 100)
    assert result.verdict.startswith("Ship new. On 60 images")
    with pytest.raises(UnshiftError, match="is not one of the model's 2 classes"):
        evaluate(old, folder, corruptions="none")
    learnt = new.replace(learnt_from=map(open_images(folder).key, range(30)))
    assert evaluate([old, learnt], folder, corruptions="none").verdict.startswith("Do not ship new yet")


def test_the_table_from_the_page_with_none_and_a_new_class(folder, tmp_path):
    files = open_images(folder).files[:10]
    labels = ["(none)", "(none)", "fresh", "", *(file.split("/")[0] for file in files[4:])]
    rows = (f"{file},{label},chosen\n" for file, label in zip(files, labels, strict=True))
    (table := tmp_path / "labels.csv").write_text("file,label,asked\n" + "".join(rows))
    with pytest.warns(UserWarning, match="Left out|chosen for labelling") as said:
        result = evaluate(loaded(), folder, labels=table, methods=["bn-adapt"], corruptions="none")
    assert "Left out 2 of 60 images as (none)." in [str(each.message) for each in said]
    assert (result.clean.images, result.clean["plain"].top1) == (7, pytest.approx(600 / 7))
    assert "<iframe" in result._repr_html_()


def test_several_folders_give_one_table_and_say_what_to_ship(folder, tmp_path):
    loaded(untrained()).save(old := tmp_path / "old.safetensors")
    loaded().save(new := tmp_path / "new.safetensors")
    model = ("--model", "tests.evaluation.helpers:untrained", "--weights")
    other = save_classes(tmp_path / "site" / "test", 30, NAMES)
    text = succeed("evaluate", folder, other, *model, old, *model, new, "-o", tmp_path / "both.html").stdout
    assert text.startswith(f"Ship new.safetensors: it is better on {folder.parent.name}/test and site/test, and")
    assert text.count("new.safetensors  100.0  +") == 2
    assert "site/test (30)" in (tmp_path / "both.html").read_text()
    text = succeed("evaluate", folder, other, *model, new, *model, old, "-o", tmp_path / "both.html").stdout
    assert text.startswith("Keep new.safetensors")

    answers = {
        row["file"]: row["label"] for row in predict(loaded(untrained()), other)
    }  # a site that suits the old one
    (table := tmp_path / "labels.csv").write_text(
        "file,label\n" + "".join(map("{0[0]},{0[1]}\n".format, answers.items()))
    )
    summary = json.loads(
        succeed("evaluate", folder, other, "--labels", table, *model, old, *model, new, "--json").stdout
    )
    assert summary["verdict"].endswith("/test only, and keep old.safetensors for site/test.")
    assert summary["folders"]["site/test"]["clean"]["scores"]["plain"]["top1"] == 100
