import contextlib
import csv
import io
import os
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.pictures import save_pictures
from unshift import UnshiftError
from unshift.data import text
from unshift.data.file_finder import FileFinder
from unshift.data.folder import open_folder
from unshift.data.labels import match_labels
from unshift.data.sources import LabelTable, open_images, read_labels
from unshift.drift.to_label import write_table

FILES = ["a/1.png", "a/café.png", "b/3.png"]
CLEAN = "file,label\na/1.png,cat\na/café.png,sea lion\nb/3.png,cat\n"


def from_label_studio(*paths):
    rows = zip(paths, ["cat", "sea lion", "cat"], strict=True)
    return '"annotation_id","annotator","kind","created_at","id","image","lead_time","updated_at"\n' + "".join(
        f'{at},"1","{name}","2025-03-01T10:00:0{at}Z",{at},"{path}",2.{at},"2025"\n'
        for at, (path, name) in enumerate(rows, 1)
    )


SAVED = {
    "Label Studio's uploads": from_label_studio(
        *(f"/data/upload/3/a1b2c3d4-{name}" for name in ("1.png", "caf%C3%A9.png", "3.png"))
    ),
    "Label Studio on Windows": from_label_studio(
        *("/data/local-files/?d=" + quote(f"photos/{file}".replace("/", "\\")) for file in FILES)
    ),
    "Label Studio on a cloud": from_label_studio(*(f"https://store.example/b/{quote(file)}?sig=1" for file in FILES)),
    "typed beside the row in Excel": "\ufefffile,label;\na/1.png,;cat\na/café.png,;sea lion\nb/3.png,cat;\n",
    "typed beside the row, unpadded": "file,label\na/1.png,;cat\na/café.png,;sea lion\nb/3.png,cat\n",
    "typed beside the row, as text": '"file,label"\t\n"a/1.png,"\tcat\n"a/café.png,"\tsea lion\n"b/3.png,cat"\t\n',
    "copied from Markdown": f"```csv\n{CLEAN}```\n",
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
    "cp1252": CLEAN.encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "other headings": CLEAN.replace("file,label", "image_id,dx"),
    "ids and other headings": CLEAN.replace("file,label", "id,breed").replace(".png", ""),
    "other headings under a title": "Survey,2024\n" + CLEAN.replace("file,label", "Bild,Tier"),
    "label first": "animal,photo\ncat,a/1.png\nsea lion,a/café.png\ncat,b/3.png\n",
    "row numbers": "id,img_name,kind\n1,b/3.png,cat\n2,a/café.png,sea lion\n3,a/1.png,cat\n",
    "ids beside paths": "id,photo,kind\n3,b/3.png,cat\ncafé,a/café.png,sea lion\n1,a/1.png,cat\n",
    "a pandas series": CLEAN.replace("file,label", ",0"),
    "path label": CLEAN.partition("\n")[2].replace(",", " "),
    "path label under a header": CLEAN.replace(",", "  "),
    "a column a class": "photo,cat,sea lion,dog\na/1.png,1,0,0\na/café.png,0.0,1.0,0.0\nb/3.png,TRUE,FALSE,\n",
    "a column a class, numbered": ",photo,cat,sea lion\n0,a/1.png,1,0\n1,a/café.png,0,1\n2,b/3.png,1,0\n",
    "other headings and remarks": CLEAN.replace("file,label", "photo,dx").replace("\n", ",Remarks\n"),
    "a full stop": CLEAN.replace("3.png,cat", "3.png,cat."),
    "other columns": ',label,note,file\n0,cat,"x, y",b/3.png\n1,sea lion,,a/café.png\n2,cat,,a/1.png\n',
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return save_pictures(tmp_path_factory.mktemp("photos"), FILES)


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    return save_pictures(tmp_path_factory.mktemp("numbered"), [f"{number}.png" for number in range(4)])


def labelled(photos, table, content, **columns):
    table.write_bytes(content.encode() if isinstance(content, str) else content)
    images = open_folder(photos, labels=LabelTable(table, **columns))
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
        ("file\na/1.png\nb/3.png\n", "no column of labels"),
        ("file,label;\na/1.png,cat;dog\n", "Line 2 .*'dog'"),
        ("file,label\na/1.png,a\nb/3.png,A\n", "'a' and 'A' .*one class or two"),
        ("file,label,Label\na/1.png,cat,dog\n", "two columns"),
        (CLEAN + "gone.png,cat\n", "Line 5 .*'gone.png'"),
        (CLEAN + "a/1.png,dog\n", "Line 5 .*'dog'.*'cat'"),
        ("file,label\na/1.png,\n", "No image .* has a label"),
        ("file,label\na/1.png,#N/A\n", "No image .* has a label"),
        ("file,label\na/1.png,tabby, tabby cat\n", "Line 2 .*quotes"),
        ("file,label\ntest/a/1.png,cat\ntrain/b/3.png,dog\n", "Line 3 .*not an image"),
        ("file,cat,dog\na/1.png,1,1\n", "Line 2 .*--task multilabel"),
        ("file,dx,male,female\na/1.png,nv,1,0\n", "any of 'dx', 'male', 'female'"),
        ("id,file\n0,a/1.png\n", "no column of labels"),
        ("file,cat,dog\n" + "a/1.png,1,0\n" * 9 + "b/3.png,l,0\n", "Line 11 .*'l' under 'cat'"),
        (("file,label\n" + "a/1.png,собака\n" * 9).encode("cp1251"), "CSV UTF-8"),
        ("a/1.png 0 1\nb/3.png 1 0\n", "--label-column"),
        ("left,right,label\na/1.png,b/3.png,cat\n", "Both 'left' and 'right'.*--file-column"),
        ('file,label\n"' + "x" * 200_000, "not a CSV"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_ambiguous_table_is_refused_with_the_cause(content, cause, photos, tmp_path):
    with pytest.raises(UnshiftError, match=cause):
        labelled(photos, tmp_path / "labels.csv", content)


@pytest.mark.parametrize(
    "content",
    [
        "id,img_name,label\n0,1.png,1\n1,2.png,0\n2,3.png,1\n3,0.png,0\n",
        ",id,target\n0,1,1\n1,2,0\n2,3,1\n3,0,0\n",
        "id,breed\n1,1\n2,0\n3,1\n0,0\n",
        "file,0,1\n0.png,1,0\n1.png,0,1\n2.png,1,0\n3.png,0,1\n",
        "file,0,1\n0,1,0\n1,0,1\n2,1,0\n3,0,1\n",
        "1.png 1\n2.png 0\n3.png 1\n0.png 0\n",
        "0,1\n1.png,1\n2.png,0\n3.png,1\n0.png,0\n",
    ],
)
def test_numbers_that_count_rows_or_name_classes_are_not_taken_for_files(content, numbered, tmp_path):
    assert labelled(numbered, tmp_path / "t.csv", content) == {"0.png": "0", "1.png": "1", "2.png": "0", "3.png": "1"}


@pytest.mark.parametrize("names", [("1", "2", "3", "0"), ("w.png", "x.png", "y.png", "z.png")])
def test_a_row_number_is_not_joined_on_while_another_column_could_be_meant(names, numbered, tmp_path):
    content = "id,photo,label\n" + "".join(f"{row},{name},c{row}\n" for row, name in enumerate(names))
    with pytest.raises(UnshiftError, match="Both 'id' and 'photo'"):
        labelled(numbered, tmp_path / "t.csv", content)
    assert labelled(numbered, tmp_path / "t.csv", content, file_column="id")["1.png"] == "c1"


def test_both_columns_can_be_named(photos, tmp_path):
    content = "Left,right,age,dx,x,y\n" + "".join(f"{file},a/1.png,7,nv,0,1\n" for file in FILES)
    for label_column, expected in {"DX": "nv", "3": "7", "x,y": "y"}.items():
        found = labelled(photos, tmp_path / "t.csv", content, file_column="left", label_column=label_column)
        assert found == dict.fromkeys(FILES, expected)
    with pytest.raises(UnshiftError, match="no column 'dy'; it has Left, right, age, dx"):
        labelled(photos, tmp_path / "t.csv", content, file_column="left", label_column="dy")


@pytest.mark.parametrize("missing", ["NA", "N/A", "n/a", "nan", "NaN", "NULL", "None", "<NA>", "#N/A", "?", "-", ""])
def test_a_missing_value_is_no_class(missing, photos, tmp_path):
    with pytest.warns(UserWarning, match=r"1 of 3 images that have no label in t\.csv, such as a/café"):
        found = labelled(photos, tmp_path / "t.csv", CLEAN.replace("sea lion", missing))
    assert found == {"a/1.png": "cat", "b/3.png": "cat"}


@pytest.mark.parametrize("name", ["None", "none", "Na", "niño", "Œuf", "crème brûlée", "Größe"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_class_names_survive_every_encoding(name, encoding, numbered, tmp_path):
    content = "file;label\r\n" + "".join(f"{number}.png;{name}\r\n" for number in range(4))
    assert set(labelled(numbered, tmp_path / "t.csv", content.encode(encoding)).values()) == {name}


@pytest.mark.parametrize(
    "content",
    [
        "file,cat,dog\n0.png,1,0\n1.png,1,1\n2.png,0,1\n3.png,0,0\n",
        "file,labels\n0.png,cat\n1.png,cat;dog\n2.png,dog\n3.png,\n",
        'file,labels\n0.png,cat\n1.png,"dog, cat"\n2.png,dog\n3.png,\n',
        "image_name,tags\n0,cat\n1,cat dog\n2,dog\n3,\n",
        "file,labels\n0.png,['cat']\n1.png,\"['cat', 'dog']\"\n2.png,['dog']\n3.png,[]\n",
        "file,label\n0.png,cat\n1.png,cat\n1.png,dog\n2.png,dog\n3.png,\n",
        "0.png,cat\n1.png,cat,dog\n2.png,dog\n3.png,\n",
    ],
)
def test_several_labels_an_image(content, numbered, tmp_path):
    (tmp_path / "t.csv").write_text(content)
    images = open_images(numbered, labels=tmp_path / "t.csv", multilabel=True)
    assert (images.classes, images.labels.tolist()) == (["cat", "dog"], [[1, 0], [1, 1], [0, 1], [0, 0]])


@pytest.mark.filterwarnings("error")
def test_a_few_labels_are_read_without_a_warning(photos, tmp_path):
    (tmp_path / "t.csv").write_text("file,label\nb/3.png,dog\na/1.png,\n")
    for labels in (tmp_path / "t.csv", {"b/3.png": "dog", "a/1.png": None}, {photos / "b/3.png": "dog"}):
        assert read_labels(open_images(photos), labels) == {2: "dog"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("classes", [["-", "NA", "None", "nan"], ["a", "A", "?", "x y"]])
@pytest.mark.parametrize("multilabel", [False, True])
def test_the_models_own_names_win(classes, multilabel, numbered, tmp_path):
    mapping = {f"{number}.png": name for number, name in enumerate(classes)}
    (tmp_path / "t.csv").write_text("file,label\n" + "".join(f"{file},{name}\n" for file, name in mapping.items()))
    for labels in (tmp_path / "t.csv", mapping, classes):
        matched = match_labels(open_images(numbered, labels=labels, classes=classes, multilabel=multilabel), classes, 4)
        assert (matched.labels.argmax(1) if multilabel else matched.labels).tolist() == [0, 1, 2, 3]
    assert read_labels(open_images(numbered), ["N/A", float("nan"), None, classes[1]], classes) == {3: classes[1]}


def test_an_uploads_name_is_found_as_the_server_changed_it_unless_two_files_have_it(tmp_path):
    content = from_label_studio(*(f"/data/upload/1/0badcafe-{name}.png" for name in ("IMG_1_2", "x", "y")))
    content = content.replace('"sea lion"', '"{""choices"": [""cat"", ""sea lion""]}"')
    (table := tmp_path / "t.csv").write_text(content)
    images = open_images(save_pictures(tmp_path, ["IMG 1 (2).png", "x.png", "y.png"]), labels=table, multilabel=True)
    assert (images.classes, images.labels.tolist()) == (["cat", "sea lion"], [[1, 0], [1, 1], [1, 0]])
    with pytest.raises(UnshiftError, match=r"could be old/y\.png or y\.png"):
        open_images(save_pictures(tmp_path, ["old/y.png"]), labels=table, multilabel=True)


ODD_FILES = [
    "-a.png",
    "-A.png",
    " b.png",
    "b.png",
    "c,d.png",
    "e;f.png",
    "g\rh.png",
    os.fsdecode(b"\xff.png"),
    "5%20.png",
]
ODD_LABELS = ["-1", "+1", "=", "-", "Pepper,_bell", "1", "@", "'s", "NA"]


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("given", [False, True], ids=["typed in", "given before"])
def test_the_table_of_images_to_label_is_read_back(given, separator, tmp_path):
    images, wanted = open_images(save_pictures(tmp_path, ODD_FILES)), dict(zip(ODD_FILES, ODD_LABELS, strict=True))
    write_table(table := tmp_path / "t.csv", wanted if given else dict.fromkeys(wanted, ""))
    sheet = list(csv.reader(io.StringIO(table.read_text("utf-8-sig")), delimiter=separator))
    for row, label in zip(sheet[1:], ODD_LABELS, strict=True) if not given else ():
        row[1 if separator == "," else len(row) :] = [label]
    with table.open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows(row + [""] * (3 - len(row)) for row in sheet)
    assert {images.files[at]: name for at, name in read_labels(images, table, ODD_LABELS).items()} == wanted


def test_unicode_among_paths_that_look_like_noise_is_not_taken_for_a_code_page(tmp_path):
    content = "".join(f"C:\\Users\\A_B\\x-{row}_(1).JPG,{'猫犬'[row % 2]}\n" for row in range(300))
    (tmp_path / "t.csv").write_bytes(content.encode())
    assert text.read_text(tmp_path / "t.csv", "table") == content


def test_a_name_is_found_under_a_locale_that_cannot_spell_it():
    as_listed = "é.png".encode().decode("ascii", errors="surrogateescape")
    assert list(FileFinder(["a.png", as_listed]).find_all(["é.png"])) == [(1,)]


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
