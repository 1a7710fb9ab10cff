"""A target beyond what is held, and files that are slow to decode."""

from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from tests.adaptation.blobs import CLASSES, LABELS, accuracy, model, pictures
from tests.adaptation.shapes import same_weights
from unshift import adapt, check
from unshift.adaptation import search
from unshift.adaptation.budget import affordable_epochs, plan_rounds
from unshift.adaptation.stream import Stream
from unshift.adaptation.student import Student, _grouped
from unshift.data import image_files
from unshift.data.sources import open_images
from unshift.evidence.domain import read_pixels

FEW = {row: CLASSES[LABELS[row]] for row in range(16)}


@pytest.fixture
def streamed(monkeypatch):
    """The lessons beyond a sample of 64."""
    lessons, lesson = [], Stream.lesson
    monkeypatch.setattr("unshift.adaptation.problem.MOST_TAUGHT", 64)
    monkeypatch.setattr("unshift.adaptation.stream._PART", 50)
    monkeypatch.setattr(search, "choose", lambda _, answers: len(answers) - 1)
    monkeypatch.setattr(Stream, "lesson", lambda *arguments: lessons.append(lesson(*arguments)) or lessons[-1])
    return lessons


@pytest.mark.parametrize("taught", [True, False], ids=["teacher", "no teacher"])
def test_the_rest_of_a_large_folder_is_learnt_part_by_part(taught, streamed, teacher):
    result = adapt(model(), pictures(), teacher=teacher if taught else None, target_labels=FEW, epochs=2)
    assert max(len(each.domain) for each in streamed) <= 50
    assert sum(len(each.domain) for each in streamed) + result.to_dict()["images"] == len(LABELS)
    right = torch.cat(
        [(each.probabilities.argmax(1) == LABELS[each.domain.indices])[each.weights > 0] for each in streamed]
    )
    assert (len(right) > 30, right.float().mean() > 0.9) == (True, True)
    assert len(result.model.learnt_from) > 120
    assert accuracy(result.model) > 0.9


def test_a_limit_holds_for_the_rest_too(streamed):
    result = adapt(model(), pictures(), teacher=None, target_labels=FEW, epochs=1, limit=60)
    assert (streamed, result.method) == ([], "self-training")


def test_a_limit_above_the_sample_counts_the_sample(streamed):
    result = adapt(model(), pictures(), teacher=None, target_labels=FEW, epochs=1, limit=100)
    assert sum(len(each.domain) for each in streamed) + result.to_dict()["images"] == 100


def test_an_unreadable_file_is_reported_by_its_place_in_the_folder(tmp_path):
    for row, picture in enumerate(pictures()[:4]):
        picture.save(tmp_path / f"{row}.png")
    (tmp_path / "3.png").write_bytes(b"")
    skipped = []
    read_pixels(open_images(tmp_path), np.array([1, 3]), model().preprocessing, lambda index, _: skipped.append(index))
    assert skipped == [3]


def test_a_run_that_stops_in_the_rest_resumes_to_the_same_model(streamed, tmp_path, monkeypatch):
    def run():
        return adapt(model(), pictures(), teacher=None, target_labels=FEW, epochs=1, resume=tmp_path / "run").model

    def die(student, steps, advance, train=Student.train):
        if len(streamed) == 4:
            raise KeyboardInterrupt
        return train(student, steps, advance)

    monkeypatch.setattr("unshift.training.state.SECONDS_BETWEEN_SAVES", 0)
    expected = run()
    monkeypatch.setattr(Student, "train", die)
    with pytest.raises(KeyboardInterrupt):
        run()
    assert same_weights(run().module, expected.module)
    assert len(streamed) == 5


def test_training_grows_no_faster_than_the_folder_and_a_gpu_gets_more():
    def steps(streamed, device="cpu"):
        epochs = affordable_epochs(1e9, torch.device(device), with_source=False)
        return plan_rounds(5000, [1000] * streamed, 32, None, epochs)[-1].steps.stop

    assert steps(0) < steps(45) < 10 * steps(0)
    assert steps(0, "cuda") > 3 * steps(0)


def test_even_the_cheapest_model_makes_fewer_passes_over_more_images():
    few, many = (plan_rounds(held, [], 32, None, affordable=1e6)[-1].steps.stop / held for held in (500, 5000))
    assert many < few / 3


def test_a_fused_optimiser_gets_few_groups_with_about_each_weights_rate():
    rates = [(torch.zeros(1), rate) for rate in [0.0, *torch.logspace(-4, -2, 60).tolist()]]
    groups = _grouped(rates)
    given = {id(weight): rate for weights, rate in groups for weight in weights}
    assert len(groups) <= 16
    assert [given[id(weight)] for weight, _ in rates] == pytest.approx([rate for _, rate in rates], rel=0.25)


@pytest.fixture
def decoded(monkeypatch):
    """How often each file is decoded."""
    counts, decode = Counter(), image_files.decode
    monkeypatch.setattr(
        image_files, "decode", lambda source, *more, **named: counts.update([source]) or decode(source, *more, **named)
    )
    return counts


def save_large(count, folder):
    for row, picture in enumerate(pictures()[:count]):
        picture.resize((468, 468), Image.Resampling.NEAREST).save(folder / f"{row}.bmp")


@pytest.mark.parametrize("verb", [check, adapt])
def test_each_large_file_is_decoded_once_for_the_model_and_the_teacher(verb, teacher, tmp_path, decoded):
    save_large(40, tmp_path)
    verb(model(), tmp_path, teacher=teacher, **{"epochs": 1} if verb is adapt else {})
    assert list(decoded.values()) == [1] * 40


def test_so_is_each_file_beyond_the_sample(streamed, teacher, tmp_path, decoded):
    save_large(120, tmp_path)
    adapt(model(), tmp_path, teacher=teacher, target_labels={f"{row}.bmp": name for row, name in FEW.items()}, epochs=1)
    assert sum(len(each.domain) for each in streamed) > 3 * len(FEW)
    assert sum(decoded.values()) <= 120 + len(FEW)  # a labelled file may push another out of the sample
