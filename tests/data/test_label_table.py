import contextlib
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.pictures import save_pictures
from unshift import UnshiftError
from unshift.data import text
from unshift.data.folder import open_folder

FILES = ["a/1.png", "a/café.png", "b/3.png"]
CLEAN = "file,label\na/1.png,cat\na/café.png,sea lion\nb/3.png,cat\n"

SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "other case": CLEAN.replace("file,label", "File Name,CLASS").replace("3.png,cat", "3.PNG,Cat"),
    "empty rows": CLEAN.replace("\n", "\n\n,\n"),
    "title": "Labels, by hand; March\n\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , "),
    "Windows paths": CLEAN.replace("/", "\\"),
    "absolute Windows paths": CLEAN.replace("\n", "\nC:/Users/me/photos/", 3).replace("/", "\\"),
    "dot slash": CLEAN.replace("\n", "\n./", 3),
    "bare names": CLEAN.replace("a/", "").replace("b/", ""),
    "no suffixes": CLEAN.replace(".png", ""),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "no header": CLEAN.partition("\n")[2],
    "joined twice": CLEAN + CLEAN,
    "other columns": ',label,note,file\n0,cat,"x, y",b/3.png\n1,sea lion,,a/café.png\n2,cat,,a/1.png\n',
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return save_pictures(tmp_path_factory.mktemp("photos"), FILES)


def labelled(photos, table, content):
    table.write_bytes(content.encode() if isinstance(content, str) else content)
    images = open_folder(photos, labels=table)
    return {file: images.classes[label] for file, label in zip(images.files, images.labels, strict=True)}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_result(form, photos, tmp_path):
    expected = {"a/1.png": "cat", "a/café.png": "sea lion", "b/3.png": "cat"}
    assert labelled(photos, tmp_path / "labels.csv", SAVED[form]) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "needs a column that names the images"),
        ("x,y,z\na/1.png,cat,dog\n", "any of 'y', 'z'.*--label-column"),
        ("file,label\n", "no rows"),
        ("file,label,Label\na/1.png,cat,dog\n", "two columns"),
        (CLEAN + "gone.png,cat\n", "Line 5 .*'gone.png'"),
        (CLEAN + "a/1.png,dog\n", "Line 5 .*'dog'.*'cat'"),
        ("file,label\na/1.png,\n", "No image .* has a label"),
        ("file,label\na/1.png,#N/A\n", "No image .* has a label"),
        ("file,label\na/1.png,tabby, tabby cat\n", "Line 2 .*quotes"),
        ("file,label\ntest/a/1.png,cat\ntrain/b/3.png,dog\n", "Line 3 .*not an image"),
        ('file,label\n"' + "x" * 200_000, "not a CSV"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_ambiguous_table_is_refused_with_the_cause(content, cause, photos, tmp_path):
    with pytest.raises(UnshiftError, match=cause):
        labelled(photos, tmp_path / "labels.csv", content)


def test_a_name_that_two_images_share_is_refused(tmp_path):
    with pytest.raises(UnshiftError, match=r"could be a/1\.png or b/1\.png"):
        labelled(save_pictures(tmp_path, ["a/1.png", "b/1.png"]), tmp_path / "labels.csv", "file,label\n1.png,cat")


def test_images_that_are_not_listed_are_left_out_with_a_warning(photos, tmp_path):
    with pytest.warns(UserWarning, match="2 of 3 images"):
        assert labelled(photos, tmp_path / "labels.csv", "file,label\nb/3.png,dog") == {"b/3.png": "dog"}


def test_a_table_past_the_limit_is_not_read(photos, tmp_path):
    with (tmp_path / "labels.csv").open("wb") as sparse:
        sparse.truncate(text.MAX_TEXT_BYTES + 1)
    with pytest.raises(UnshiftError, match="limit of 256 MiB"):
        open_folder(photos, labels=tmp_path / "labels.csv")


@pytest.mark.filterwarnings("ignore:Left out")
@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.binary(max_size=4) | st.text(',;"\n\r\0/\\.').map(str.encode))
def test_damage_gives_labels_or_a_clear_error(photos, start, length, inserted):
    content = CLEAN.encode()[:start] + inserted + CLEAN.encode()[start + length :]
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(UnshiftError):
        labels = labelled(photos, Path(folder, "labels.csv"), content)
        assert labels
        assert all(labels.values())
