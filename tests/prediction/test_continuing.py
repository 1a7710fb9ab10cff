"""A stopped run continues, and a finished one can be added to."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import unshift
from tests.cli.tiny import rows
from tests.data.pictures import deepened, picture, save_deep
from unshift import UnshiftError
from unshift.prediction.journal import Journal
from unshift.prediction.keys import StoredKeys

STORED = Path(__file__).parents[1] / "stored"


def watch(model, stop_after=None):
    """The count of images in each pass. Past `stop_after` images, the run is interrupted."""
    passes = []

    def count(_, inputs):
        if stop_after is not None and sum(passes) >= stop_after:
            raise KeyboardInterrupt
        passes.append(len(inputs[0]))

    return passes, model.module.register_forward_pre_hook(count)


def interrupt(model, photos, output):
    with watch(model, stop_after=12)[1], pytest.raises(KeyboardInterrupt):
        unshift.write_predictions(model, photos, output, batch_size=4)


def unbroken(model, photos, name):
    unshift.write_predictions(model, photos, path := photos.with_name(f"unbroken-{name}"), batch_size=1)
    return path.read_text()


@pytest.mark.parametrize("cut", [0, 7])
def test_a_stopped_run_continues_and_ends_as_an_unbroken_one(model, photos, tmp_path, cut):
    output, journal = tmp_path / "out.csv", tmp_path / "out.csv.resume"
    interrupt(model, photos, output)
    assert not output.exists()
    journal.write_bytes(journal.read_bytes()[: -cut or None])

    passes, _ = watch(model)
    summary = unshift.write_predictions(model, photos, output)
    assert (summary.images, summary.resumed, sum(passes)) == (24, 12 - bool(cut), 12 + bool(cut))
    assert output.read_text() == unbroken(model, photos, "out.csv")
    assert not journal.exists()


def test_a_file_that_changed_meanwhile_is_predicted_again(model, photos, tmp_path):
    interrupt(model, photos, tmp_path / "out.csv")
    picture(99).save(photos / "002.png")
    assert unshift.write_predictions(model, photos, tmp_path / "out.csv").resumed == 11
    assert (tmp_path / "out.csv").read_text() == unbroken(model, photos, "out.csv")


def test_a_run_with_other_weights_or_columns_does_not_continue(model, photos, tmp_path):
    interrupt(model, photos, tmp_path / "out.csv")
    with pytest.raises(UnshiftError, match="differs in columns"):
        unshift.write_predictions(model, photos, tmp_path / "out.csv", top_k=2)
    model.module[-1].bias.data += 1
    with pytest.raises(UnshiftError, match=r"differs in weights.*delete"):
        unshift.write_predictions(model, photos, tmp_path / "out.csv")
    assert (tmp_path / "out.csv.resume").exists()


def test_someones_file_under_the_journals_name_stays(model, photos, tmp_path):
    (tmp_path / "out.csv.resume").write_text("my career")
    with pytest.raises(UnshiftError, match="would replace"):
        unshift.write_predictions(model, photos, tmp_path / "out.csv")
    assert (tmp_path / "out.csv.resume").read_text() == "my career"


def test_the_stored_journal_of_version_1_opens_and_gives_no_stale_row(model, photos, tmp_path):
    shutil.copy(STORED / "prediction-journal-v1.jsonl", tmp_path / "out.csv.resume")
    (photos / "000.png").rename(photos / "cat.png")
    unshift.write_predictions(model, photos, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == unbroken(model, photos, "out.csv")


def test_the_stored_journal_of_version_2_opens(tmp_path):
    journal = Journal(Path(shutil.copy(STORED / "prediction-journal-v2.jsonl", tmp_path)), {"model": "0123"})
    assert journal[f"1 {'f' * 64}"] == [2, "cat", 0.75, None]
    journal.close(keep=True)


def test_the_stored_keys_of_version_1_open(tmp_path):
    shutil.copy(STORED / "prediction-keys-v1.jsonl", tmp_path / ".out.csv.keys")
    row = {"file": "cat.png", "class_index": "2", "label": "cat", "confidence": "0.7500", "shift_score": ""}
    assert StoredKeys(tmp_path / "out.csv").take(row).picture == "f" * 64


def when_predicted(model, count, action):
    """Do something once, when `count` images have been through the model."""
    (passes, _), waiting = watch(model), [action]

    def act(*_):
        if sum(passes) >= count and waiting:
            waiting.pop()()

    model.module.register_forward_hook(act)


@pytest.mark.parametrize("done", [4, 16])
@pytest.mark.parametrize("failure", ["unmounted", "read errors"])
def test_a_run_whose_drive_drops_out_continues_later(failure, done, model, photos, tmp_path, monkeypatch):
    output, expected, opener = tmp_path / "out.csv", unbroken(model, photos, "out.csv"), Path.open

    def failing(path, *arguments, **options):
        if path.parent == photos:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return opener(path, *arguments, **options)

    drop = {"unmounted": lambda: photos.rename(tmp_path / "away")}
    when_predicted(model, done, drop.get(failure, lambda: monkeypatch.setattr(Path, "open", failing)))
    with pytest.raises(UnshiftError, match="out of reach"):
        unshift.write_predictions(model, photos, output, batch_size=4, workers=0)
    assert not output.exists()
    monkeypatch.undo()
    if failure == "unmounted":
        (tmp_path / "away").rename(photos)
    assert unshift.write_predictions(model, photos, output).resumed == done
    assert output.read_text() == expected


def test_one_file_that_goes_during_a_run_is_only_skipped(model, photos, tmp_path):
    when_predicted(model, 4, (photos / "020.png").unlink)
    with pytest.warns(UserWarning, match="020.png"):
        assert unshift.write_predictions(model, photos, tmp_path / "out.csv", batch_size=4, workers=0).images == 23


def test_a_run_that_stopped_for_the_pixel_maximum_runs_with_it(model, photos, tmp_path):
    save_deep(photos / "deep.png", deepened(picture()))
    with pytest.raises(UnshiftError, match="--pixel-max"):
        unshift.write_predictions(model, photos, tmp_path / "out.csv")
    told = model.replace(preprocessing=model.preprocessing.model_copy(update={"pixel_max": 4095}))
    assert unshift.write_predictions(told, photos, tmp_path / "out.csv").images == 25


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_rerun_adds_only_the_new_files(model, photos, tmp_path, name):
    (photos / "000.png").rename(photos / "=1+1.png")
    output = tmp_path / name
    unshift.write_predictions(model, photos, output, append=True)
    before = output.read_text()
    (photos / "001.png").unlink()
    picture(99).save(photos / "new.png")

    passes, _ = watch(model)
    summary = unshift.write_predictions(model, photos, output, append=True)
    assert (summary.kept, summary.images) == (24, 1)
    assert sum(passes) == 1
    after = output.read_text()
    assert after.startswith(before)
    assert "new.png" in after.removeprefix(before)
    assert unshift.write_predictions(model, photos, output, append=True).images == 0
    assert output.read_text() == after


def test_rows_of_another_model_or_other_columns_are_not_added_to(model, photos, tmp_path):
    output = tmp_path / "out.csv"
    unshift.write_predictions(model, photos, output)
    before = output.read_text()
    with pytest.raises(UnshiftError, match="other columns"):
        unshift.write_predictions(model, photos, output, append=True, top_k=2)
    model.module[-1].bias.data[0] += 3
    with pytest.raises(UnshiftError, match="another model"):
        unshift.write_predictions(model, photos, output, append=True)
    assert output.read_text() == before


def second_day(photos):
    for seed, path in enumerate(sorted(photos.iterdir()), 100):
        picture(seed).save(path)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_second_days_pictures_get_rows_though_they_reuse_the_names(model, photos, tmp_path, name):
    unshift.write_predictions(model, photos, output := tmp_path / name, batch_size=1)
    before = output.read_text()
    second_day(photos)
    summary = unshift.write_predictions(model, photos, output, append=True, batch_size=1)
    assert (summary.kept, summary.images, summary.reused_names) == (24, 24, 24)
    assert output.read_text().splitlines() == before.splitlines() + unbroken(model, photos, name).splitlines()[-24:]
    assert unshift.write_predictions(model, photos, output, append=True).images == 0


def test_a_calibrated_model_is_the_same_after_it_has_run_and_another_than_its_plain_one(model, photos, tmp_path):
    robust, output = unshift.load(model, calibration=unshift.calibrate(model, photos)), tmp_path / "out.csv"
    assert [unshift.write_predictions(robust, photos, output, append=True).images for _ in range(2)] == [24, 0]
    with pytest.raises(UnshiftError, match="another model"):
        unshift.write_predictions(model, photos, output, append=True)
    (tmp_path / ".out.csv.keys").unlink()
    assert unshift.write_predictions(robust, photos, output, append=True).images == 0


def test_one_pixel_makes_another_picture(model, tmp_path):
    pixels = np.zeros((200, 200, 3), np.uint8)
    for shade in (0, 1):
        pixels[-1, 50] = shade
        Image.fromarray(pixels).save(tmp_path / "a.bmp")
        assert unshift.write_predictions(model, tmp_path, tmp_path / "out.csv", append=True).images == 1


@pytest.mark.parametrize("change", ["a buffer", "the mean", "a name"])
def test_another_model_is_refused_on_other_files_too(change, model, photos, tmp_path):
    unshift.write_predictions(model, photos / "000.png", tmp_path / "out.csv")
    interrupt(model, photos, tmp_path / "stopped.csv")
    if change == "a buffer":
        model.module.register_buffer("temperature", torch.ones(1), persistent=False)
    elif change == "the mean":
        model.preprocessing = model.preprocessing.model_copy(update={"mean": (0.4,) * 3})
    else:
        model.classes[0] = "asp"
    with pytest.raises(UnshiftError, match="another model"):
        unshift.write_predictions(model, photos / "001.png", tmp_path / "out.csv", append=True)
    with pytest.raises(UnshiftError, match="differs in weights"):
        unshift.write_predictions(model, photos, tmp_path / "stopped.csv")


def test_a_table_without_keys_is_added_to_only_if_every_row_repeats(model, photos, tmp_path):
    for name in ("same.csv", "other.csv"):
        (tmp_path / name).write_text(unbroken(model, photos, "out.csv"))
    picture(99).save(photos / "new.png")
    assert unshift.write_predictions(model, photos, tmp_path / "same.csv", append=True).images == 1
    Image.new("RGB", (16, 16), "white").save(photos / "020.png")
    assert unshift.write_predictions(model, photos, tmp_path / "same.csv", append=True).images == 1
    with pytest.raises(UnshiftError, match=r"020\.png is not what this model gives"):
        unshift.write_predictions(model, photos, tmp_path / "other.csv", append=True)


def test_rows_may_be_sorted_deleted_and_corrected_between_additions(model, photos, tmp_path):
    unshift.write_predictions(model, photos, output := tmp_path / "out.csv")
    header, _, second, *rest = output.read_text().splitlines()
    corrected = second.replace(rows(output.read_text())[1]["label"], "eel")
    output.write_text("\r\n".join([header, *rest[::-1], corrected]), encoding="utf-8-sig")
    assert unshift.write_predictions(model, photos, output, append=True).images == 1
    assert [row["file"] for row in rows(output.read_text())[-2:]] == ["001.png", "000.png"]
    with pytest.raises(UnshiftError, match=r"row for 001\.png was edited"):
        unshift.write_predictions(model, photos, output)
    assert corrected in output.read_text()


def with_column(text, name):
    if text.startswith("{"):
        *lines, last = text.splitlines()
        return "\n".join([*lines, json.dumps(json.loads(last) | {name: "ok"})])
    header, *lines = text.splitlines()
    return "\n".join([header + f",{name}" * bool(name), *(f"{line},ok" for line in lines)])


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize(
    ("name", "column"), [("a.jsonl", "checked"), *(("a.csv", each) for each in ("checked", "label", "p_value", ""))]
)
def test_a_column_that_someone_added_is_never_lost(name, column, append, model, photos, tmp_path):
    (output := tmp_path / name).write_text(edited := with_column(unbroken(model, photos, name), column))
    with pytest.raises(UnshiftError, match=r"no longer as unshift wrote it: .*column.* was added"):
        unshift.write_predictions(model, photos, output, append=append)
    assert output.read_text() == edited


def test_an_untouched_table_is_replaced_whatever_options_wrote_it(model, photos, tmp_path):
    for options in ({"top_k": 3, "probabilities": True, "unsure_below": 0.5}, {"format": "jsonl"}, {}):
        unshift.write_predictions(model, photos, tmp_path / "out.csv", batch_size=1, **options)
    assert (tmp_path / "out.csv").read_text() == unbroken(model, photos, "out.csv")


def test_an_edit_during_the_run_is_not_lost(model, photos, tmp_path):
    (output := tmp_path / "out.csv").write_text(before := unbroken(model, photos, "out.csv"))
    when_predicted(model, 4, lambda: output.write_text(with_column(before, "checked")))
    with pytest.raises(UnshiftError, match="changed during this run"):
        unshift.write_predictions(model, photos, output)
    assert "checked" in output.read_text()


def test_of_two_runs_at_once_the_second_is_refused_and_can_follow(model, photos, tmp_path):
    output, files, second = tmp_path / "out.csv", sorted(photos.iterdir()), []
    (link := tmp_path / "latest.csv").symlink_to(output)

    def add_the_rest():
        with ThreadPoolExecutor() as pool:
            second.append(pool.submit(unshift.write_predictions, model, files[12:], link, append=True))

    when_predicted(model, 4, add_the_rest)
    unshift.write_predictions(model, files[:12], output, append=True)
    assert "Another run is writing" in str(second[0].exception())
    add_the_rest()
    assert [row["file"] for row in rows(output.read_text())] == list(map(str, files))
