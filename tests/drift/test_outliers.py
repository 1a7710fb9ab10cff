import numpy as np
import pytest

from tests.drift.scenes import CLASSES, LABELS, model, pictures, scenes
from unshift import UnshiftError, check


def test_junk_is_told_and_shown_apart_from_the_shift(train):
    junk = np.random.default_rng(0).integers(2, size=(16, 24, 24, 3)) * 255
    labels = {str(index): "(none)" for index in range(120, 136)}
    result = check(model(), pictures([*(0.4 * scenes()), *junk]), reference=train, labels=labels, teacher=None)
    assert result.outliers == result.to_dict()["outliers"] == list(labels)
    assert "darker" in str(result).splitlines()[0]
    assert "Outliers: The accuracy leaves out 16 images" in str(result)
    assert result.findings.whole.examples.indices.max() < 120
    assert "&lt;h2&gt;Outliers" in result._repr_html_()
    assert not set(result.to_label(200)) & set(labels)


def test_blank_frames_need_no_label_and_are_no_errors():
    images = pictures([*scenes(), *np.zeros((20, 24, 24, 3))])
    result = check(model(), images, labels=[CLASSES[each] for each in LABELS] + [None] * 20, teacher=None)
    assert result.outliers == [str(index) for index in range(120, 140)]
    assert result.accuracy.low == 1
    assert check(model().replace(classes=[*CLASSES[:3], "empty_belt"]), images, teacher=None).outliers == []


def test_a_class_from_the_page_counts_as_wrong_and_a_typed_one_is_refused(tmp_path):
    labels = [CLASSES[each] if each else "fresh" for each in LABELS]
    rows = "".join(f"{index},{label},chosen\n" for index, label in enumerate(labels))
    (tmp_path / "labels.csv").write_text("file,label,asked\n" + rows)
    assert check(model(), pictures(scenes()), labels=tmp_path / "labels.csv", teacher=None).accuracy.estimate == 0.75
    with pytest.raises(UnshiftError, match="'fresh'"):
        check(model(), pictures(scenes()), labels=labels, teacher=None)
