from pathlib import Path

import pytest

from tests.drift.scenes import CLASSES, PREPROCESSING, build, model, noisy, pictures, scenes
from unshift.drift import check, save_reference
from unshift.drift.reference import FORMAT
from unshift.errors import UnshiftError
from unshift.loading import load

STORED = Path(__file__).parents[1] / "stored/reference-v1.safetensors"


def checked(reference, subject=None):
    return check(subject or model(), pictures(scenes()[:40]), reference=reference, teacher=None)


def test_a_saved_reference_gives_what_its_images_give_and_holds_neither_them_nor_their_path(train, saved):
    assert checked(saved).to_dict() == checked(train).to_dict()
    assert checked(saved).to_dict()["reference"] == {"name": "train", "count": 120, "accuracy": 1.0}
    assert str(train.parent).encode() not in saved.read_bytes()
    assert FORMAT.read(saved)[0].keys() == {"features", "logits", "statistics", "traits"}


def test_the_stored_file_of_version_1_still_opens():
    assert checked(STORED).drifted is False
    assert "noisier" in str(check(model(), pictures(noisy(scenes()[:40])), reference=STORED, teacher=None))


def test_one_for_other_weights_or_another_preprocessing_is_refused(saved):
    module = build()
    module[0].bias.data += 0.5
    with pytest.raises(UnshiftError, match=r"made for other weights.*--save-reference"):
        checked(saved, load(module, classes=CLASSES, **PREPROCESSING))
    with pytest.raises(UnshiftError, match=r"the size \(24, 24\), and the model now has \(32, 32\)"):
        checked(saved, load(build(), classes=CLASSES, **PREPROCESSING | {"size": 32}))


@pytest.mark.parametrize("damage", [lambda data: data[:-999], lambda data: data[:-999] + bytes(999), lambda data: b""])
def test_a_damaged_one_is_refused(saved, tmp_path, damage):
    (path := tmp_path / "reference.safetensors").write_bytes(damage(saved.read_bytes()))
    with pytest.raises(UnshiftError, match="damaged"):
        checked(path)


def test_one_that_contradicts_itself_is_refused(saved, tmp_path):
    tensors, record = FORMAT.read(saved)
    for changed in ((tensors | {"traits": tensors["traits"][1:]}, record), (tensors, record | {"count": "many"})):
        FORMAT.write(tmp_path / "reference", *changed)
        with pytest.raises(UnshiftError, match="damaged"):
            checked(tmp_path / "reference")


def test_weights_are_neither_taken_for_one_nor_replaced_by_one(train, tmp_path):
    model().save(path := tmp_path / "weights.safetensors")
    with pytest.raises(UnshiftError, match="not an unshift reference"):
        checked(path)
    with pytest.raises(UnshiftError, match="would replace"):
        save_reference(model(), train, path)
