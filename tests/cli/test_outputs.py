"""Whatever stops a command, the earlier output stays whole."""

import errno
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
from safetensors.torch import save_file

from tests.cli import tiny
from tests.cli.helpers import refusal, run, succeed
from tests.cli.tiny import MODEL, PREPROCESSING
from unshift.data.preprocessing import Preprocessing


@pytest.fixture(params=["calibrate", "predict"])
def command(request, clean_pictures, calibrated):
    model = calibrated if request.param == "predict" else (*MODEL, *PREPROCESSING)
    return (request.param, clean_pictures, *model)


@pytest.fixture
def earlier(command, tmp_path):
    succeed(*command, "-o", tmp_path / "result")
    return tmp_path / "result"


def content(folder):
    """All but the file from which a run continues."""
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in folder.iterdir() if path.suffix != ".resume"}


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk(command, earlier):
    before = content(earlier.parent)
    with room_for(500):
        message = refusal(*command, "-o", earlier)
    assert os.strerror(errno.EFBIG) in message
    assert content(earlier.parent) == before


def test_an_output_that_cannot_be_written_is_refused_before_the_work(command, earlier, monkeypatch):
    def read_only(*_, **__):  # permissions do not bind root, who often runs tests
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    before = content(earlier.parent)
    monkeypatch.setattr(tiny, "build", lambda: pytest.fail("the work started"))
    assert "a folder" in refusal(*command, "-o", earlier.parent)
    assert "No such file" in refusal(*command, "-o", earlier.parent / "absent/result")
    monkeypatch.setattr(Path, "touch", read_only)
    assert "Read-only" in refusal(*command, "-o", earlier)
    assert content(earlier.parent) == before


def test_a_file_of_another_kind_is_never_replaced(command, clean_pictures, tmp_path):
    (tmp_path / "labels.csv").write_text("file,label\n000.png,cat\n")
    save_file(tiny.build().state_dict(), tmp_path / "model.safetensors")
    for path in (tmp_path / "labels.csv", tmp_path / "model.safetensors", clean_pictures / "000.png"):
        before = path.read_bytes()
        assert "would replace" in refusal(*command, "-o", path)
        assert path.read_bytes() == before


def test_a_dash_sends_the_file_and_nothing_else_to_stdout(command, earlier, monkeypatch):
    monkeypatch.chdir(earlier.parent)
    before = os.listdir()
    written = succeed(*command, "-o", "-", "--json").stdout_bytes
    assert len(written) == earlier.stat().st_size
    assert written.endswith(earlier.read_bytes()[-500:])
    assert os.listdir() == before


def test_ctrl_c(command, earlier, monkeypatch):
    calls, before = count(), content(earlier.parent)

    def interrupt_half_way(self, pixels, fit=Preprocessing.fit):
        if next(calls) == 98:
            raise KeyboardInterrupt
        return fit(self, pixels)

    monkeypatch.setattr(Preprocessing, "fit", interrupt_half_way)
    assert run(*command, "-o", earlier).exit_code == 130
    assert content(earlier.parent) == before


@pytest.mark.parametrize(("name", "exit_code"), [("SIGTERM", 143), ("SIGKILL", -signal.SIGKILL)])
def test_after_a_kill_the_earlier_rows_are_whole_and_the_run_continues(name, exit_code, clean_pictures, tmp_path):
    output = tmp_path / "out.csv"
    arguments = ["predict", clean_pictures, *PREPROCESSING, "-o", output, "--model"]
    succeed(*arguments, MODEL[1])
    before = content(tmp_path)
    process = subprocess.run(
        [sys.executable, "-m", "unshift", *arguments, "tests.cli.tiny:build_dying"],
        env=os.environ | {"DYING_SIGNAL": name},
        cwd=tiny.ROOT,
        capture_output=True,
    )
    assert process.returncode == exit_code
    assert content(tmp_path)[output.name] == before[output.name]
    assert (content(tmp_path) == before) == (name == "SIGTERM")
    assert "32 came from the run that was stopped" in succeed(*arguments, MODEL[1]).stderr
    assert output.read_bytes() == before[output.name][1]
