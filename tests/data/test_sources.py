import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from tests.data.pictures import picture, save_pictures
from unshift import UnshiftError
from unshift.data.imageset import ImageSet
from unshift.data.sources import is_image_source, open_images

FILES = ["cat/a.png", "cat/b c.png", "dog/é.png"]


@pytest.fixture
def pets(tmp_path):
    return save_pictures(tmp_path / "pets", FILES)


def list_file(path, lines, encoding="utf-8"):
    path.write_text("\r\n".join(map(str, lines)), encoding=encoding)
    return path


SOURCES = {
    "folder": lambda pets: pets,
    "folder as text": str,
    "paths": lambda pets: [pets / file for file in FILES],
    "folders": lambda pets: [pets / "cat", pets / "dog"],
    "a set of paths": lambda pets: {str(pets / file) for file in FILES},
    "PIL images": lambda pets: [Image.open(pets / file) for file in FILES],
    "a list beside the files": lambda pets: list_file(pets / "list.txt", ["file", *FILES, ""]),
    "a list from PowerShell": lambda pets: list_file(pets.parent / "l.txt", [pets / file for file in FILES], "utf-16"),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_the_folders_images(kind, pets):
    source = SOURCES[kind](pets)
    assert is_image_source(source)
    images = open_images(source)
    assert (images.name, images.files, images.classes) == ("pets", FILES, ["cat", "dog"])
    assert images.labels.tolist() == [0, 0, 1]
    np.testing.assert_array_equal([images.read(index) for index in range(3)], [picture(seed) for seed in range(3)])


def test_a_list_keeps_its_order_and_its_spelling(pets, monkeypatch):
    monkeypatch.chdir(pets.parent)
    lines = ["pets/dog/é.png", "./pets/cat/a.png"]
    for source in (lines, list_file(pets / "cat/list.txt", lines)):
        images = open_images(source)
        assert (images.listed, images.files) == (lines, ["dog/é.png", "cat/a.png"])


def test_images_without_files_take_labels_by_their_place():
    for labels in (["b", "a"], {0: "b", 1: "a"}):
        images = open_images([picture(0), picture(1)], labels=labels)
        assert (images.classes, images.labels.tolist()) == (["a", "b"], [1, 0])
    with pytest.raises(UnshiftError, match="1 labels for the 2 images"):
        open_images([picture(0), picture(1)], labels=["a"])


def test_class_folders_serve_a_multilabel_model(pets):
    assert open_images(pets, multilabel=True).labels.tolist() == [[1, 0], [1, 0], [0, 1]]


def test_tensors_and_batches_are_not_image_sources():
    batch = torch.zeros(2, 3, 4, 4)
    assert not any(map(is_image_source, (batch, [batch], [(batch, 0)], iter([batch]), [])))


def test_a_text_that_lists_no_image_is_refused(tmp_path):
    with pytest.raises(UnshiftError, match="not a folder, an image, or a list"):
        open_images(list_file(tmp_path / "notes.txt", ["Some notes.", "More."]))


def test_a_sample_depends_on_content_alone_and_decodes_nothing(tmp_path, monkeypatch):
    first = save_pictures(tmp_path / "first", [f"{number:02}.png" for number in range(20)])
    (tmp_path / "second").mkdir()
    for number in range(20):
        shutil.copy(first / f"{number:02}.png", tmp_path / f"second/{19 - number:02}.png")
    monkeypatch.setattr(Image, "open", None)
    chosen = open_images(first).sample(5)
    assert len(set(chosen)) == 5
    assert (19 - open_images(tmp_path / "second").sample(5)).tolist() == chosen.tolist()
    assert sorted(open_images(first).sample(99)) == list(range(20))


def test_copies_of_one_image_take_only_their_share_of_a_sample():
    values = np.array([0] * 50 + list(range(1, 51)), dtype=np.uint8)
    images = ImageSet("values", 100, lambda index: np.full((1, 1, 1), values[index]))
    assert np.count_nonzero(values[images.sample(10)]) == 5


def test_a_key_is_the_whole_content_and_nothing_else(tmp_path):
    pixels = np.zeros((200, 200, 3), np.uint8)
    for name in ("a.bmp", "b.bmp"):
        Image.fromarray(pixels).save(tmp_path / name)
    pixels[-1, 50] = 255
    Image.fromarray(pixels).save(tmp_path / "c.bmp")
    images = open_images(tmp_path)
    assert images.key(0) == images.key(1) != images.key(2) == images.subset([2]).key(0)


def test_a_pil_image_has_its_files_key_until_it_is_changed(tmp_path):
    Image.new("RGB", (8, 8), "red").save(tmp_path / "a.jpg")
    image, of_file = Image.open(tmp_path / "a.jpg"), open_images(tmp_path).key(0)
    assert open_images([image]).key(0) == of_file
    image.load()
    assert open_images([image]).key(0) == of_file
    image.putpixel((0, 0), (0, 0, 255))
    assert of_file != open_images([image]).key(0) == ImageSet("array", 1, lambda _: np.array(image)).key(0)


def test_arrays_of_the_same_bytes_in_another_shape_have_another_key():
    images = ImageSet("arrays", 2, lambda index: np.zeros((2 + index, 3 - index, 1), np.uint8))
    assert images.key(0) != images.key(1)
