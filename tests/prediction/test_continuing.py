"""A stopped run continues, and a finished one can be added to."""

import shutil
from pathlib import Path

import pytest

import unshift
from tests.data.pictures import picture
from unshift import UnshiftError
from unshift.prediction.journal import Journal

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


def test_the_stored_journal_of_version_1_opens(tmp_path):
    journal = Journal(Path(shutil.copy(STORED / "prediction-journal-v1.jsonl", tmp_path)), {"weights": "0123"})
    assert journal["1 ff cat.png"] == [2, "cat", 0.75, None]
    journal.close(keep=True)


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
    assert sum(passes) < 10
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
