import json
import os
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from PIL import Image

import unshift
from tests.cli.helpers import refusal, run, succeed
from tests.data.pictures import deepened, picture, save_deep, save_forms, save_pictures
from unshift.corruptions import SUITES, apply, image_rng
from unshift.data.datasets import generation, open_corrupted

FOG = ("--corruption", "fog", "--severity", 3)


@pytest.fixture
def photos(tmp_path):
    return save_pictures(tmp_path / "photos", ["cat/a.png", "cat/old/b.JPG", "dog/café 1.png"])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new" / "out"


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_every_corruption_and_severity_is_written_for_evaluation_to_read(photos, out):
    result = succeed("corrupt", photos, "-o", out, "--seed", 5)
    assert "Wrote 285 files" in result.stderr
    opened = open_corrupted(out)
    assert (opened.suite, list(opened.parts), opened.official) == ("cifar10", SUITES["cifar10"].parts, False)
    assert "seed 5" in opened.origin
    snow = opened.parts["snow", 4]
    assert snow.files == ["cat/a.png", "cat/old/b.png", "dog/café 1.png"]
    assert (snow.classes, snow.labels.tolist()) == (["cat", "dog"], [0, 0, 1])
    rng = image_rng(5, "snow", 4, "cat/old/b.JPG")
    assert np.array_equal(snow.read(1), unshift.corrupt(np.asarray(picture(1)), "snow", 4, suite="cifar10", rng=rng))


def test_the_bytes_depend_on_the_seed_and_not_on_workers_order_or_other_files(photos, tmp_path):
    def made(name, *flags):
        succeed("corrupt", photos, "-o", tmp_path / name, "--severity", 5, *flags)
        return contents(tmp_path / name)

    first = made("first", "--workers", 0)
    assert made("threads", "--workers", 4) == first
    assert made("seeded", "--seed", 1)["snow/5/cat/a.png"] != first["snow/5/cat/a.png"]
    save_pictures(photos, ["ant/first.png"])
    others = made("others", "--corruption", "snow", "--corruption", "glass_blur")
    for file in ("snow/5/cat/a.png", "glass_blur/5/dog/café 1.png"):
        assert others[file] == first[file]


def test_grey_digits_stay_grey_and_get_the_mnist_suite(tmp_path, out):
    (tmp_path / "digits/3").mkdir(parents=True)
    picture(0, 28, 28).convert("L").save(tmp_path / "digits/3/a.png")
    succeed("corrupt", tmp_path / "digits", "-o", out)
    opened = open_corrupted(out)
    assert list(opened.parts) == SUITES["mnist"].parts
    assert opened.parts["zigzag", None].classes == ["3"]
    with Image.open(out / "shot_noise/3/a.png") as saved:
        assert (saved.mode, saved.size) == ("L", (28, 28))


def test_files_in_every_form_give_what_plain_ones_give(tmp_path):
    save_forms(tmp_path / "odd", tmp_path / "plain")
    results = []
    for name in ("odd", "plain"):
        succeed("corrupt", tmp_path / name, "-o", tmp_path / f"{name}-c", "--corruption", "pixelate", "--severity", 5)
        images = open_corrupted(tmp_path / f"{name}-c").parts["pixelate", 5]
        results.append(sorted(images.read(index).tobytes() for index in range(len(images))))
    assert results[0] == results[1]


def test_size_and_jpeg_follow_the_imagenet_c_recipe(tmp_path, out):
    picture(0, 500, 700).save(tmp_path / "large.png")
    assert "--size 224" in succeed("corrupt", tmp_path / "large.png", "-o", tmp_path / "whole", *FOG).stderr
    succeed("corrupt", tmp_path / "large.png", "-o", out, *FOG, "--size", 224, "--jpeg")
    with Image.open(out / "fog/3/large.JPEG") as saved:
        assert (saved.format, saved.size) == ("JPEG", (224, 224))
    assert open_corrupted(out).suite == "imagenet"


def test_labels_from_a_csv_travel_with_the_result(tmp_path, out):
    flat = save_pictures(tmp_path / "flat", ["a.jpg", "b.jpg"])
    (tmp_path / "labels.csv").write_text("file,label\na.jpg,../dog\nb.jpg,cat\n")
    succeed("corrupt", flat, "-o", out, *FOG, "--labels", tmp_path / "labels.csv")
    images = open_corrupted(out).parts["fog", 3]
    assert [images.classes[label] for label in images.labels] == ["../dog", "cat"]


def test_no_two_inputs_share_an_output(tmp_path, out):
    names = ["a.jpg", "a.png", "A.bmp", "a.jpg.png", "a.jpg.png.tif", "b.jpg", "b.png/c.png", os.fsdecode(b"\xe9.png")]
    succeed("corrupt", save_pictures(tmp_path / "alike", names), "-o", out, *FOG)
    written = contents(out / "fog/3")
    assert len({name.casefold() for name in written}) == len(set(written.values())) == len(names)


def test_unreadable_and_oversized_files_are_named_skipped_and_counted(photos, out, monkeypatch):
    (photos / "cat/0-cut.png").write_bytes((photos / "cat/a.png").read_bytes()[:200])
    picture(0, 100, 100).save(photos / "dog/huge.png")
    monkeypatch.setattr(apply, "MAX_PIXELS", 5000)
    result = succeed("corrupt", photos, "-o", out, *FOG, "--json")
    summary = json.loads(result.stdout)
    assert len(summary.pop("skipped")) == 2
    assert summary == {"output": str(out), "suite": "cifar10", "images": 3, "files": 3}
    for words in ("0-cut.png", "huge.png", "limit of 5,000 pixels", "Skipped 2"):
        assert words in result.stderr
    assert len(contents(out / "fog/3")) == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--corruption", "gausian_blur"], "did you mean 'gaussian_blur'"),
        (["--severity", 6], "severities 1 to 5"),
        (["--suite", "imgnet"], "did you mean 'imagenet'"),
        (["--suite", "mnist", "--severity", 1], "no severities"),
    ],
)
def test_a_wrong_choice_writes_nothing(photos, out, flags, message):
    assert message in refusal("corrupt", photos, "-o", out, *flags)
    assert not out.parent.exists()


def test_a_folder_with_no_readable_image_is_refused(tmp_path, out):
    (tmp_path / "bad").mkdir()
    assert "no images" in refusal("corrupt", tmp_path / "bad", "-o", out)
    (tmp_path / "bad/a.png").write_text("text")
    assert "a.png" in refusal("corrupt", tmp_path / "bad", "-o", out)
    assert not out.exists()


def test_an_output_that_holds_other_things_or_cannot_be_made_is_refused(photos, tmp_path):
    mine = save_pictures(tmp_path / "mine", ["fog/3/cat/a.png"])
    before = contents(tmp_path)
    assert "not empty" in refusal("corrupt", photos, "-o", mine)
    assert "inside the folder of images" in refusal("corrupt", photos, "-o", photos / "out")
    assert "inside the folder of images" in refusal("corrupt", photos, "-o", photos)
    assert "not empty" in refusal("corrupt", photos / "cat/a.png", "-o", photos / "cat")
    assert "standard output" in refusal("corrupt", photos, "-o", "-")
    assert "not a folder" in refusal("corrupt", photos, "-o", mine / "fog/3/cat/a.png")
    assert "Cannot write" in refusal("corrupt", photos, "-o", mine / "fog/3/cat/a.png/out")
    assert contents(tmp_path) == before


def test_a_later_run_adds_corruptions_only_with_the_same_settings(photos, out):
    succeed("corrupt", photos, "-o", out, *FOG)
    succeed("corrupt", photos, "-o", out, "--corruption", "snow", "--severity", 1)
    assert list(open_corrupted(out).parts) == [("snow", 1), ("fog", 3)]
    assert "another --seed" in refusal("corrupt", photos, "-o", out, *FOG, "--seed", 1)
    assert "another list of files" in refusal("corrupt", photos / "cat", "-o", out, *FOG)


@pytest.mark.parametrize("version", [1, 2])
def test_a_folder_made_from_other_images_of_the_same_names_is_refused(version, photos, out):
    succeed("corrupt", photos, "-o", out, *FOG)
    if version == 1:
        record = json.loads((out / "unshift-corruptions.json").read_text()) | {"format_version": 1}
        del record["recipe"]["content_sha256"], record["recipe"]["pixel_max"]
        (out / "unshift-corruptions.json").write_text(json.dumps(record))
    before = contents(out)
    picture(9).save(photos / "cat/a.png")
    assert "from other images" in refusal("corrupt", photos, "-o", out, *FOG)
    assert contents(out) == before
    picture(0).save(photos / "cat/a.png")
    succeed("corrupt", photos, "-o", out, "--corruption", "snow", "--severity", 1)
    assert len(open_corrupted(out).parts) == 2


def test_two_runs_at_once_both_stay_in_the_record(photos, out, monkeypatch):
    both_writing, write = Barrier(2, timeout=60), generation._write
    monkeypatch.setattr(generation, "_write", lambda *arguments: (both_writing.wait(), write(*arguments)))

    def add(name):
        return generation.corrupt_folder(photos, out, names=[name], severities=[1], workers=0)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add, ["fog", "snow"]))
    assert list(open_corrupted(out).parts) == [("snow", 1), ("fog", 1)]


@pytest.mark.parametrize("size", [(), ("--size", 16)])
def test_twelve_bit_copies_give_the_eight_bit_result_once_their_range_is_given(size, tmp_path, out):
    succeed("corrupt", save_pictures(tmp_path / "plain", ["0.png", "1.png"]), "-o", tmp_path / "plain-c", *FOG, *size)
    save_pictures(tmp_path / "deep", ["0.png"])  # so that the run has begun when it has to stop
    save_deep(tmp_path / "deep/1.png", deepened(picture(1)))
    assert "--pixel-max" in refusal("corrupt", tmp_path / "deep", "-o", out, *FOG, *size)
    succeed("corrupt", tmp_path / "deep", "-o", out, *FOG, *size, "--pixel-max", 4095)
    assert contents(out / "fog") == contents(tmp_path / "plain-c/fog")
    assert "another --pixel-max" in refusal("corrupt", tmp_path / "deep", "-o", out, *FOG, *size, "--pixel-max", 5000)


def test_an_interrupted_run_leaves_whole_files_and_is_not_evaluated(photos, out, monkeypatch):
    save = Image.Image.save

    def stop_in_the_second_file(image, path, *arguments, **options):
        save(image, path, *arguments, **options)
        if path.parent.name == "old":
            raise KeyboardInterrupt

    with monkeypatch.context() as interrupted:
        interrupted.setattr(Image.Image, "save", stop_in_the_second_file)
        assert run("corrupt", photos, "-o", out, *FOG, "--workers", 0).exit_code == 130
    assert set(contents(out)) == {"unshift-corruptions.json", "fog/3/cat/a.png"}
    with pytest.raises(unshift.UnshiftError, match="did not finish"):
        open_corrupted(out)
    succeed("corrupt", photos, "-o", out, *FOG)
    assert len(open_corrupted(out).parts["fog", 3]) == 3
