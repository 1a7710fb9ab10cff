import json

import pytest
import torch
from PIL import Image
from torch import nn

import unshift
from tests.cli.tiny import build, rows
from unshift import UnshiftError

INPUT = {"size": 16, "mean": 0.5, "std": 0.25}


def outputs(model, photos):
    with torch.no_grad():
        return model(model.preprocess(sorted(photos.iterdir())))


def column(table, name):
    return [row[name] for row in table]


def test_a_folder_paths_and_pil_images_give_the_models_own_named_answers(model, photos):
    confidences, classes = outputs(model, photos).softmax(1).max(1)
    paths = sorted(photos.iterdir())
    for images in (photos, str(photos), paths, [Image.open(path).copy() for path in paths]):
        table = unshift.predict(model, images)
        assert list(table[0]) == ["file", "class_index", "label", "confidence", "shift_score"]
        assert column(table, "label") == [model.classes[index] for index in classes]
        assert column(table, "confidence") == pytest.approx(confidences.tolist(), abs=1e-5)
    assert column(unshift.predict(model, paths[::-1]), "file") == [str(path) for path in paths[::-1]]
    assert "no calibration" in str(table.summary)


@pytest.mark.parametrize("calls_view", [False, True])
def test_many_images_run_with_channels_last_unless_the_model_refuses(calls_view, photos):
    model, layouts = unshift.load(build(), **INPUT), []
    expected = outputs(model, photos).softmax(1).amax(1).tolist()
    if calls_view:
        model.module[-2].register_forward_pre_hook(lambda _, inputs: inputs[0].view(len(inputs[0]), -1))
    model.module.register_forward_pre_hook(lambda _, inputs: layouts.append(inputs[0].is_contiguous()))
    table = unshift.predict(model, sorted(photos.iterdir()) * 2)
    assert column(table, "confidence") == pytest.approx(expected * 2, abs=1e-5)
    assert layouts[-1] == calls_view


def test_the_top_classes_all_probabilities_and_the_unsure_mark(model, photos):
    expected = outputs(model, photos).softmax(1)
    limit = expected.amax(1).quantile(0.5).item()
    table = unshift.predict(model, photos, top_k=9, probabilities=True, unsure_below=limit)
    for row, own in zip(table, expected, strict=True):
        assert [row[f"p_{name}"] for name in model.classes] == pytest.approx(own.tolist(), abs=1e-5)
        ranked = [row["label"], row["label_2"], row["label_3"], row["label_4"]]
        assert ranked == [model.classes[index] for index in own.argsort(descending=True)]
        assert row["confidence_2"] == row[f"p_{row['label_2']}"]
        assert row["unsure"] == (own.max() < limit)
    assert "label_5" not in table[0]
    assert table.summary.unsure == 12


def test_classes_of_one_name_keep_a_column_each(model, photos):
    row = unshift.predict(model.replace(classes=["crane", "bee", "crane", "dog"]), photos, probabilities=True)[0]
    assert list(row)[5:] == ["p_crane_0", "p_bee", "p_crane_2", "p_dog"]


def test_a_model_that_ends_in_softmax_gives_its_own_probabilities(photos):
    model = unshift.load(build().append(nn.Softmax(1)), **INPUT)
    assert column(unshift.predict(model, photos), "confidence") == pytest.approx(
        outputs(model, photos).amax(1).tolist()
    )


def test_one_logit_is_a_sigmoid(photos):
    model = unshift.load(build().append(nn.Linear(4, 1)), classes=["no", "yes"], **INPUT)
    model.module[-1].bias.data -= outputs(model, photos).quantile(0.5)
    yes, table = outputs(model, photos)[:, 0].sigmoid(), unshift.predict(model, photos)
    assert column(table, "label") == ["yes" if share > 0.5 else "no" for share in yes]
    assert set(column(table, "label")) == {"no", "yes"}
    assert column(table, "confidence") == pytest.approx(torch.maximum(yes, 1 - yes).tolist())


def test_several_labels_an_image(photos, tmp_path):
    model = unshift.load(build(), classes=list("abcd"), task="multilabel", **INPUT)
    model.module[-1].bias.data -= outputs(model, photos).quantile(0.5, dim=0)
    expected = [[name for name, logit in zip("abcd", own, strict=True) if logit > 0] for own in outputs(model, photos)]
    assert column(unshift.predict(model, photos), "label") == expected
    unshift.write_predictions(model, photos, tmp_path / "out.csv")
    assert column(rows((tmp_path / "out.csv").read_text()), "label") == [";".join(names) for names in expected]
    with pytest.raises(UnshiftError, match="ask for the probabilities"):
        unshift.predict(model, photos, top_k=2)


def test_json_lines_hold_the_rows_that_python_gets(model, photos, tmp_path):
    unshift.write_predictions(model, photos, tmp_path / "out.jsonl", top_k=2)
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == unshift.predict(model, photos, top_k=2)


def test_an_unreadable_file_is_left_out_of_a_folder_and_stops_a_list(model, photos):
    (photos / "003.png").write_text("not an image")
    with pytest.warns(UserWarning, match="003.png"):
        table = unshift.predict(model, photos)
    assert (len(table), len(table.summary.skipped)) == (23, 1)
    with pytest.raises(UnshiftError, match=r"003\.png"):
        unshift.predict(model, sorted(photos.iterdir()))


def test_an_image_that_the_model_answers_with_nan_gets_no_class(model, photos):
    Image.new("RGB", (16, 16), "white").save(photos / "white.png")
    model.module.register_forward_hook(lambda _, inputs, output: output / (inputs[0].amin((1, 2, 3)) < 2)[:, None])
    with pytest.warns(UserWarning, match="NaN or infinity for white.png"):
        assert "white.png" not in column(unshift.predict(model, photos), "file")


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"top_k": 0}, "at least 1"), ({"unsure_below": 80}, "0 to 1"), ({"strength": 0.1}, "needs a calibration")],
)
def test_bad_options(model, photos, options, cause):
    with pytest.raises(UnshiftError, match=cause):
        unshift.predict(model, photos, **options)


def test_a_bare_module_is_sent_to_load(photos):
    with pytest.raises(UnshiftError, match=r"unshift\.load"):
        unshift.predict(build(), photos)
