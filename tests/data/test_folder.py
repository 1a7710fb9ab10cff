import tracemalloc

import numpy as np
import pytest

from tests.data.pictures import picture, save_pictures
from unshift import UnshiftError
from unshift.data import folder
from unshift.data.folder import open_folder, require_labels


def test_images_are_found_at_any_depth_and_clutter_is_not(tmp_path):
    clutter = ["._b.jpg", ".ipynb_checkpoints/b-checkpoint.jpg", "__MACOSX/b.jpg", ".DS_Store", "Thumbs.db", "a.txt"]
    images = open_folder(save_pictures(tmp_path, ["b.JPG", "a/é deep/x y.png", "odd.png/in.png", *clutter]))
    assert images.files == ["a/é deep/x y.png", "b.JPG", "odd.png/in.png"]
    np.testing.assert_array_equal(images.read(1), picture(0))


def test_links_are_followed_but_not_round_a_loop(tmp_path):
    save_pictures(tmp_path, ["photos/cat/1.png", "elsewhere/2.png"])
    (tmp_path / "photos/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/cat/up").symlink_to(tmp_path / "photos")
    assert open_folder(tmp_path / "photos").files == ["cat/1.png", "dog/2.png"]


def test_one_image_is_a_folder_of_one(tmp_path):
    assert open_folder(save_pictures(tmp_path, ["a.png", "b.png"]) / "b.png").files == ["b.png"]


def test_a_format_that_cannot_be_decoded_is_reported_not_ignored(tmp_path):
    (tmp_path / "IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(UnshiftError, match=r"IMG_1\.HEIC"):
        open_folder(tmp_path).read(0)


@pytest.mark.filterwarnings("error")
def test_files_that_are_passed_over_are_counted(tmp_path):
    for name in ("a.nii", "b.NII", "c.exr", "labels.csv", "Thumbs.db"):
        (tmp_path / name).touch()
    with pytest.raises(UnshiftError, match=r"no images.* only 3 files .*\(2 \.nii, 1 \.exr\)"):
        open_folder(tmp_path)
    with pytest.warns(UserWarning, match=r"passed over 3 files .*such as a\.nii"):
        assert len(open_folder(save_pictures(tmp_path, ["d.png"]))) == 1


def test_class_folders_label_the_images(tmp_path):
    save_pictures(tmp_path, ["10/a.png", "2/b.png", "2/more/c.png"])
    (tmp_path / "3").mkdir()
    images = open_folder(tmp_path)
    assert [images.classes[label] for label in images.labels] == ["10", "2", "2"]
    assert images.classes == ["2", "10"]


def test_an_image_outside_the_class_folders_is_named(tmp_path):
    with pytest.raises(UnshiftError, match=r"stray\.png is not in a class folder"):
        require_labels(open_folder(save_pictures(tmp_path, ["cat/a.png", "stray.png"])))


@pytest.mark.parametrize(("name", "cause"), [(".", "no images"), ("absent", "no folder"), ("a.txt", "not a folder")])
def test_refusals(name, cause, tmp_path):
    (tmp_path / "a.txt").touch()
    with pytest.raises(UnshiftError, match=cause):
        open_folder(tmp_path / name)


def classes_of(root):
    images = require_labels(open_folder(root))
    return [images.classes[label] for label in images.labels]


@pytest.mark.parametrize("wrapper", ["archive", "archive/archive", "train"])
def test_a_wrapping_folder_is_not_a_class(wrapper, tmp_path):
    save_pictures(tmp_path, [f"{wrapper}/cat/old/a.png", f"{wrapper}/cattle/b.png"])
    assert classes_of(tmp_path) == ["cat", "cattle"]


def test_one_class_keeps_its_name(tmp_path):
    assert classes_of(save_pictures(tmp_path, ["cat/a.png", "cat/old/b.png"])) == ["cat", "cat"]


@pytest.mark.parametrize(
    ("folders", "advised"),
    [
        (["test", "train", "val"], "train"),
        (["Testing", "Training"], "Training"),
        (["data/test", "data/valid"], "data/test"),
        (["seg_pred", "seg_test", "seg_train"], "seg_train"),
        (["train2017", "val2017"], "train2017"),
        (["train", "unlabelled"], "train"),
    ],
)
def test_splits_are_not_classes(folders, advised, tmp_path):
    root = save_pictures(tmp_path / "pets", [f"{folder}/{name}/a.png" for folder in folders for name in ("cat", "dog")])
    assert len(open_folder(root)) == 2 * len(folders)
    with pytest.raises(UnshiftError, match=rf"splits, not classes; pass one of them, such as pets/{advised}\.$"):
        classes_of(root)


@pytest.mark.parametrize("names", [["bus", "train"], ["invalid", "valid"], ["control", "test"], ["test_tube", "train"]])
def test_a_class_may_have_the_name_of_a_split(names, tmp_path):
    assert classes_of(save_pictures(tmp_path, [f"{name}/a.png" for name in names])) == names


def test_nothing_that_reaches_a_report_says_where_the_folder_lies(tmp_path):
    (save_pictures(tmp_path / "pets", ["cat/a.png"]) / "cat/bad.tif").write_bytes(b"II*\0 damaged")
    images = open_folder(tmp_path / "pets")
    with pytest.raises(UnshiftError, match=r"^Cannot read pets/cat/bad\.tif: ") as refusal:
        images.read(1)
    assert images.name == "pets"
    assert str(tmp_path) not in str(refusal.value)


def test_a_listing_holds_little_more_than_the_names(tmp_path, monkeypatch):
    count = 100_000
    names = (f"class-{number % 100}/photo-{number:06}.jpg" for number in range(count))
    monkeypatch.setattr(folder, "_image_files", lambda *_: names)
    tracemalloc.start()
    images = open_folder(tmp_path)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(images.classes) == 100
    assert held < 150 * count
    assert peak < 300 * count
