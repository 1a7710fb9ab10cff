"""A Model and a user's own labelled files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, f1_score, precision_score, recall_score
from torch import nn

import unshift
from tests.evaluation.helpers import (
    MEAN,
    NAMES,
    STD,
    Answers,
    labelled,
    loaded,
    save_classes,
    scores,
    stripes,
    trained,
)
from tests.evaluation.test_evaluate import Counting, Killed
from unshift import UnshiftError
from unshift.evaluation import methods
from unshift.evaluation.metrics import Score
from unshift.evaluation.rows import Row
from unshift.evaluation.wording import verdict
from unshift.npc import safeguard
from unshift.npc.safeguard import Choice, Safeguard
from unshift.training import state


@pytest.fixture
def folder(tmp_path):
    return save_classes(tmp_path / "week", 45, NAMES)


@pytest.fixture(scope="module")
def calibration():
    return unshift.calibrate(trained(), labelled(128, seed=1)[0], mean=MEAN, std=STD)


def evaluate(model, images, **options):
    return unshift.evaluate(model, images, **{"corruptions": "none", "methods": []} | options)


def test_a_folder_paths_pictures_and_tensors_give_the_same_figures(folder):
    files = sorted(folder.glob("*/*"))
    names = [file.parent.name for file in files]
    forms = [
        (files, None),
        ([Image.fromarray(np.array(Image.open(file))) for file in files], names),
        (folder, {f"{name}/{file.name}": name for file, name in zip(files, names, strict=True)}),
        labelled(45),
    ]
    expected = evaluate(loaded(), folder, methods=["bn-adapt"])
    for images, labels in forms:
        found = evaluate(loaded(), images, labels=labels, methods=["bn-adapt"])
        assert (found.clean, found.by_class, found.confusion) == (expected.clean, expected.by_class, expected.confusion)


@torch.no_grad()
def test_figures_by_class_are_scikit_learns():
    images, labels = labelled(90)
    labels = torch.where(torch.arange(90) < 20, 0, labels)
    model = Answers(0, 1, 1)
    result, predicted = evaluate(loaded(model), (images, labels)), model(images).argmax(1)
    assert result.clean["plain"].balanced == pytest.approx(100 * balanced_accuracy_score(labels, predicted))
    assert result.clean["plain"].f1 == pytest.approx(100 * f1_score(labels, predicted, average="macro"))
    found = [result.by_class[name]["plain"] for name in NAMES]
    assert [each.recall for each in found] == pytest.approx(100 * recall_score(labels, predicted, average=None))
    precision = 100 * precision_score(labels, predicted, average=None, labels=[0, 1])
    assert [each.precision for each in found] == [*map(pytest.approx, precision), None]
    assert [row[:-1] for row in result.confusion_table("plain").counts] == confusion_matrix(labels, predicted).tolist()


def test_the_printed_result_opens_with_the_verdict_on_the_images_as_given(folder):
    own = {"mended": Answers(0, 1, 2), "worse": Answers(1, 1, 1)}
    result = evaluate(loaded(Answers(0, 1, 1)), folder, methods=own, corruptions="fog", severities=[5])
    assert str(result).startswith("On 45 images in week, mended raises accuracy from 66.7% to 100.0% (+33.3 points")
    assert "clean" not in str(result)
    assert "The plain model never predicts empty." in str(result)
    assert [(each.fixed, each.broke) for each in result.changes.values()] == [(15, 0), (0, 15)]
    example = result.to_dict()["changes"]["mended"]["fixed_examples"][0]
    assert example == {"file": "empty/002.png", "label": "empty", "plain": "down", "answer": "empty"}


@pytest.mark.parametrize(
    ("rivals", "words"),
    [
        ({"a": Score(82, 2, -1, 5, 90)}, "and no method clearly helps."),
        ({"a": Score(82, 2, -1, 5, 90), "b": Score(70, -10, -15, -5, 50)}, "no method clearly helps, and b does harm"),
        ({"a": Score(90, 10, 5, 15, 50)}, "but lowers balanced accuracy from 75.0% to 50.0%"),
        ({"a": Score(90, 10, 5, 15, 50), "b": Score(85, 5, 1, 9, 80)}, "b raises accuracy from 80.0% to 85.0%"),
    ],
)
def test_a_verdict_claims_only_a_clear_gain_and_minds_the_rare_classes(rivals, words):
    assert words in verdict(Row(100, {"plain": Score(80, 0, 0, 0, 75)} | rivals), "these", multilabel=False)


class Head(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.model, self.function = trained(), function

    def forward(self, batch):
        return self.function(self.model(batch))


@pytest.mark.parametrize("bare", [True, False])
@pytest.mark.parametrize("head", [lambda logits: logits.softmax(1), lambda logits: logits.log_softmax(1)])
def test_probabilities_score_as_their_logits_do(head, bare):
    options = {"mean": MEAN, "std": STD, "corruptions": "contrast", "severities": [5], "methods": ["bn-adapt", "tent"]}
    expected = evaluate(trained(), labelled(45), **options)
    model = Head(head) if bare else loaded(Head(head))
    assert evaluate(model, labelled(45), **options).corrupted == expected.corrupted
    own = {"logits": Head(lambda logits: logits - 100)}
    assert evaluate(model, labelled(45), **options | {"methods": own}).clean["logits"].gain == 0


@pytest.mark.parametrize("bare", [True, False])
@torch.no_grad()
def test_one_logit_is_a_yes_or_no(bare):
    (images, labels), module = labelled(45), Head(lambda logits: logits[:, :1] - logits[:, 1:].amax(1, keepdim=True))
    model = module if bare else loaded(module, classes=["other", "across"])
    result = evaluate(model, (images, (labels == 0).float()[:, None]), mean=MEAN, std=STD, methods=["tent"])
    right = (module(images)[:, 0] > 0) == (labels == 0)
    assert result.clean["plain"].top1 == pytest.approx(100 * right.double().mean().item())
    assert min(result.clean["tent"].top1, result.clean["plain"].balanced) > 90
    assert [row.images for row in result.by_class.values()] == [30, 15]
    ending = nn.Sequential(module, nn.Sigmoid())
    for plain, own in ((model, ending), (ending, module)):
        row = evaluate(plain, (images, labels == 0), mean=MEAN, std=STD, methods={"own": own}).clean
        assert row["plain"].top1 == row["own"].top1 == result.clean["plain"].top1


@torch.no_grad()
def test_several_labels_an_image(folder, tmp_path):
    module = Head(lambda logits: 4 * torch.tensor([[1.0, 0, 1], [0, 1, 1], [0, 0, 1]])[logits.argmax(1)] - 2)
    images, labels = labelled(45)
    rows = torch.tensor([[1, 0, 1], [0, 1, 1], [0, 0, 0]])[labels]
    bare = evaluate(module, (images, rows), mean=MEAN, std=STD)
    assert bare.clean["plain"].top1 == pytest.approx(100 * ((module(images) > 0) == rows).all(1).double().mean().item())
    assert bare.clean["plain"].f1 == pytest.approx(100 * f1_score(rows, module(images) > 0, average="macro"))

    sets = {"across": ["across", "lines"], "down": ["down", "lines"], "empty": []}
    table = {f"{file.parent.name}/{file.name}": sets[file.parent.name] for file in folder.glob("*/*")}
    model = loaded(module, classes=["across", "down", "lines"], task="multilabel")
    result = evaluate(model, folder, labels=table, methods={"none": Head(lambda logits: logits * 0 - 1)})
    assert result.clean["plain"] == bare.clean["plain"]
    assert "right in every label (macro F1" in result.verdict
    assert result.changes["none"].broke_examples[0].plain == "across, lines"
    result.save(tmp_path / "report.html")
    with pytest.raises(UnshiftError, match='task="multilabel"'):
        evaluate(loaded(), (images, rows))


@pytest.mark.filterwarnings("ignore:The model has no class names")
def test_a_nameless_model_whose_classes_are_in_another_order_is_refused(folder):
    assert list(evaluate(loaded(classes=None), folder).by_class) == NAMES
    with pytest.raises(UnshiftError, match=r"order empty,across,down.*--classes"):
        evaluate(loaded(Answers(1, 2, 0), classes=None), folder)


@pytest.mark.parametrize(("lost", "cause"), [("*/0[0-2]*", "Most images"), ("down/*", "class 'down'")])
def test_losing_most_images_or_a_class_is_an_error_before_the_corruptions(folder, tmp_path, monkeypatch, lost, cause):
    monkeypatch.setattr(state, "SECONDS_BETWEEN_SAVES", 0)
    for file in folder.glob(lost):
        file.write_bytes(b"")
    with pytest.raises(UnshiftError, match=cause):
        evaluate(loaded(), folder, corruptions="fog", methods={"own": Counting(dies_at=3)}, resume=tmp_path / "state")
    assert not (tmp_path / "state").exists()


def test_12_bit_copies_need_their_range_and_then_score_as_the_8_bit_files(tmp_path):
    for place, (pixels, label) in enumerate(zip(*stripes(30), strict=True)):
        grey = pixels.numpy()[..., 0]
        for depth, values in {"8": grey, "12": np.rint(grey / 255 * 4095).astype(np.uint16)}.items():
            (tmp_path / depth / "week" / NAMES[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(tmp_path / depth / "week" / NAMES[label] / f"{place}.png")
    options = {"corruptions": "contrast", "severities": [2], "methods": {"worse": Answers(0, 0, 0)}}
    with pytest.raises(UnshiftError, match="--pixel-max"):
        evaluate(loaded(), tmp_path / "12/week", **options)
    deep = evaluate(loaded(pixel_max=4095), tmp_path / "12/week", **options)
    assert scores(deep) == scores(evaluate(loaded(), tmp_path / "8/week", **options))


@pytest.fixture
def checked(monkeypatch):
    """The sizes of the samples that npc's check gets. It turns the correction off for faint images."""
    sizes = []

    def choose(_, sample):
        images = torch.cat(sample)
        sizes.append(len(images))
        return Choice(0.0, "faint") if images.std() < 0.1 else Choice(0.5, "clear"), []

    monkeypatch.setattr(Safeguard, "choose", choose)
    return sizes


def test_npc_uses_the_share_that_is_chosen_for_each_stream(folder, calibration, checked, monkeypatch):
    def marked(model, calibration, *, strength=None, share=1.0):
        return {0.0: Answers(0, 0, 0), 0.5: Answers(1, 1, 1), 1.0: Answers(2, 2, 2)}[share]

    monkeypatch.setattr(methods, "NPC", marked)
    monkeypatch.setattr(safeguard, "NPC", marked)
    options = {"methods": ["npc"], "corruptions": "contrast", "severities": [1, 5], "limit": 20}
    model = loaded(calibration=calibration)
    result = evaluate(model, folder, **options)
    shares = {stream: choice.share for stream, choice in result.corrections.items()}
    assert shares == {"the images as given": 0.5, "contrast/1": 0.5, "contrast/5": 0.0}
    assert checked == [45, 20, 20]
    assert result.by_class["down"]["npc"].predicted == 20
    assert result.by_part["contrast/5"]["npc"].top1 == result.by_class["across"].images * 5
    assert "npc used 50% of its correction on the images as given: clear." in str(result)
    mixed = evaluate(model, folder, order="mixed", **options)
    assert list(mixed.corrections) == ["the images as given", "the mixed corruptions"]
    for full in ({"force": True}, {"strength": 0.1}):
        forced = evaluate(model, folder, **options | full)
        assert (forced.corrections, forced.by_class["empty"]["npc"].predicted) == ({}, 20)


def test_npcs_choices_survive_a_resume_and_ignore_the_batch_size(folder, calibration, checked, tmp_path, monkeypatch):
    def run(**options):
        model = loaded(calibration=calibration)
        return evaluate(model, folder, methods=["npc"], corruptions="contrast", severities=[1, 5], **options)

    def die(*_):
        if len(checked) == 3:
            raise Killed

    monkeypatch.setattr(state, "SECONDS_BETWEEN_SAVES", 0)
    with monkeypatch.context() as patch, pytest.raises(Killed):  # noqa: PT012
        patch.setattr(state.RunState, "due", property(lambda _: die() or True))
        run(batch_size=7, resume=tmp_path / "state")
    resumed = run(batch_size=7, resume=tmp_path / "state")
    assert len(checked) == 4
    assert scores(resumed) == scores(run(batch_size=64))


@pytest.mark.filterwarnings("ignore:Left out 80")
def test_npcs_check_sees_the_sample_that_predict_does_also_under_a_limit_and_partial_labels(
    tmp_path, calibration, monkeypatch
):
    folder, samples, choose = save_classes(tmp_path / "week", 120, NAMES), [], Safeguard.choose
    monkeypatch.setattr(Safeguard, "choose", lambda self, sample: samples.append(sample) or choose(self, sample))
    model = loaded(calibration=calibration)
    rows = unshift.predict(model, folder)
    some = {f"down/{file.name}": "down" for file in folder.glob("down/*")}
    evaluate(model, folder, methods=["npc"], labels=some, limit=10, batch_size=3)
    result = evaluate(model, folder, methods=["npc"])
    assert len(samples) == 3
    torch.testing.assert_close(samples[1:], samples[:1] * 2, atol=0, rtol=0)
    predicted = [sum(row["label"] == name for row in rows) for name in NAMES]
    assert [row["npc"].predicted for row in result.by_class.values()] == predicted


def key_paths(value, prefix=""):
    items = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    return {prefix}.union(*(key_paths(inner, f"{prefix}/{key}") for key, inner in items))


def small_result(folder, calibration):
    model = loaded(calibration=calibration)
    return evaluate(model, folder, methods=["npc"], corruptions="fog", severities=[1], limit=3)


def test_json_keeps_every_key_of_the_stored_file_and_may_replace_it(folder, calibration, tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "stored/evaluation-v2.json", tmp_path)
    stored = json.loads(Path(path).read_text())
    small_result(folder, calibration).save(path)
    assert key_paths(stored) <= key_paths(json.loads(Path(path).read_text()))
