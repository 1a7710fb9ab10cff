import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest

from tests.drift.scenes import LABELS, model, noisy, pictures, save, scenes
from unshift.data.sources import open_images
from unshift.drift import check
from unshift.drift.charts import next_entry
from unshift.drift.history import History
from unshift.drift.part import Signal
from unshift.drift.sample import Sample
from unshift.errors import UnshiftError, warn_of_skip
from unshift.evidence.scan import Scanner

STORED = Path(__file__).parents[1] / "stored"
START = date(2025, 3, 1)


@pytest.fixture
def history(tmp_path):
    return tmp_path / "history.jsonl"


def checked(pixels, reference, history, day=0, subject=None):
    images = pixels if isinstance(pixels, Path) else pictures(pixels)
    options = {"history": history, "date": START + timedelta(day)} if history else {}
    return check(subject or model(), images, reference=reference, teacher=None, **options)


def followed(signals, folders=1):
    entries = []
    for day, signal in enumerate(signals):
        entries.append(next_entry(entries, signal, 40, str(day), START + timedelta(day), folders))
    return entries


def records(history):
    return [json.loads(line) for line in history.read_text().splitlines()]


def test_each_run_adds_a_dated_record_and_an_alarm_lasts_from_the_fault_to_the_repair(saved, history):
    days = [scenes(LABELS[:30], seed=day + 1) for day in range(5)]
    results = [checked(noisy(each) if day in (2, 3) else each, saved, history, day) for day, each in enumerate(days)]
    assert [each.drifted for each in results] == [False, False, True, True, False]
    assert "since 2025-03-03" in str(results[3])
    assert [(each["format_version"], each["date"]) for each in records(history)] == [
        (1, f"2025-03-0{day}") for day in range(1, 6)
    ]


def test_a_slow_drift_that_no_single_run_shows_is_found(saved, history):
    reference = checked(scenes()[:20], saved, None).findings.reference
    scanner, signals = Scanner(model(), warn_of_skip, 80), []
    for day in range(36):
        pixels = scenes(LABELS[:80], seed=day + 1) + np.array([np.clip(5 * (day - 13), 0, 29), 0, 0])
        found = reference.baseline.compare(
            Sample(scanner, open_images(pictures(pixels))).whole(), model().task, brief=True
        )
        assert not found.drifted
        signals.append(Signal.of(found))
    entries = followed(signals)
    assert not any(each.drifted for each in entries[:19])
    assert entries[-1].drifted


def test_years_of_chance_raise_under_one_alarm_a_year_even_with_every_effect_over_its_floor():
    rng = np.random.default_rng(0)
    entries = followed(Signal(rng.random(), 1 + rng.random()) for _ in range(5 * 365))
    assert sum(each.drifted for each in entries) <= 5
    assert sum(each.p_value <= 0.05 for each in entries) > 50


def test_weak_evidence_adds_up_and_more_cameras_need_more():
    signals = [Signal(1.0, 0.0)] * 3 + [Signal(0.02, 0.5)] * 9
    one, many = ([each.drifted for each in followed(signals, folders)].index(True) for folders in (1, 100))
    assert 4 < one < many
    assert followed(signals)[-1].since == START + timedelta(3)


def test_a_gap_that_the_calm_runs_have_too_is_weaker_evidence_and_a_fault_still_shows_at_once():
    borderline, fault = [Signal(0.005, 0.5)] * 3, [Signal(1e-9, 5.0)]
    quiet, restless = [Signal(1.0, 0.0)] * 40, ([Signal(0.02, 0.5)] + [Signal(1.0, 0.0)] * 3) * 10
    assert followed(quiet + borderline)[-1].drifted
    assert not any(each.drifted for each in followed(restless + borderline))
    assert followed(restless + fault)[-1].drifted


def test_a_run_that_is_repeated_is_no_new_evidence():
    entries = []
    for _ in range(9):
        entries.append(next_entry(entries, Signal(0.02, 1.2), 40, "the same pictures", START, 1))
    assert entries[0].evidence[0] > 0
    assert entries[-1] == entries[0]


def test_a_day_that_cannot_be_judged_neither_clears_nor_ends_an_alarm():
    entries = followed([Signal(0.0, 5.0), None, Signal(0.0, 5.0)])
    assert [(each.drifted, each.since) for each in entries] == [(True, START), (None, None), (True, START)]


def test_a_new_reference_starts_afresh(saved, history):
    checked(noisy(scenes()[:30]), saved, history)
    result = checked(noisy(scenes()[30:60]), pictures(scenes(seed=7)), history, 1)
    assert (result.to_dict()["since"], len(records(history))) == ("2025-03-02", 2)


def test_two_jobs_at_once_lose_no_record(saved, history, monkeypatch):
    findings, read = checked(scenes()[:30], saved, None).findings, History._read
    jobs = [History(history, model()) for _ in range(3)]
    monkeypatch.setattr(History, "_read", lambda self: (read(self), time.sleep(0.05))[0])
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda job: job.add(findings.whole, [], findings.reference), jobs))
    assert len(records(history)) == 3


def test_a_run_that_is_stopped_as_it_writes_leaves_the_history_whole(saved, history, monkeypatch):
    checked(scenes()[:30], saved, history)
    before, write = history.read_bytes(), Path.write_bytes

    def stopped(path, content):
        write(path, content[:50])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", stopped)
        with pytest.raises(KeyboardInterrupt):
            checked(scenes()[30:60], saved, history, 1)
    assert history.read_bytes() == before
    checked(scenes()[30:60], saved, history, 1)
    assert len(records(history)) == 2


@pytest.mark.parametrize(
    ("change", "sentence"),
    [
        (lambda text: text + text[:80], "damaged at line 2"),
        (lambda text: "\0" * 99 + text[99:], "damaged at line 1"),
        (lambda text: '{"file": "mine.png"}\n', "not a history"),
        (lambda text: text.replace('"format_version":1', '"format_version":2'), "version 2.*upgrade"),
        (lambda text: text.replace("2025-03-01", "2026-01-01"), "reaches 2026-01-01"),
    ],
)
def test_a_file_that_cannot_be_added_to_gets_one_sentence_and_stays(saved, history, change, sentence):
    checked(scenes()[:30], saved, history)
    history.write_text(text := change(history.read_text()))
    with pytest.raises(UnshiftError, match=sentence):
        checked(scenes()[:30], saved, history)
    assert history.read_text() == text


def test_the_history_of_another_model_is_refused(train, history):
    checked(scenes()[:30], train, history)
    with pytest.raises(UnshiftError, match="is of another model"):
        checked(scenes()[:30], train, history, subject=model("binary", 1))
    with pytest.raises(UnshiftError, match="needs a reference"):
        checked(scenes()[:30], None, history)


def test_the_stored_file_of_version_1_still_continues(history, tmp_path):
    shutil.copy(STORED / "history-v1.jsonl", history)
    save(tmp_path / "today/north", scenes()[:24])
    save(tmp_path / "today/south", noisy(scenes()[24:48]))
    result = checked(tmp_path / "today", STORED / "reference-v1.safetensors", history, 2)
    assert {name: group.since for name, group in result.groups.items()} == {"north": None, "south": date(2025, 3, 2)}
