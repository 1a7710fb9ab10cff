"""Whatever stops a command, the earlier output stays whole."""

import errno
import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.cli import tiny
from tests.cli.helpers import refusal, run, succeed
from tests.cli.tiny import MODEL, PREPROCESSING
from unshift.data import folder


@pytest.fixture(params=["calibrate", "predict"])
def command(request, clean_pictures, calibrated):
    model = calibrated if request.param == "predict" else (*MODEL, *PREPROCESSING)
    return (request.param, clean_pictures, *model)


@pytest.fixture
def earlier(tmp_path):
    (tmp_path / "result").write_text("earlier")
    return tmp_path / "result"


def is_untouched(earlier):
    return earlier.read_text() == "earlier" and os.listdir(earlier.parent) == [earlier.name]


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk(command, earlier, tmp_path_factory):
    succeed(*command, "-o", tmp_path_factory.mktemp("warm") / "up")  # so that no cache is written below
    with room_for(500):
        message = refusal(*command, "-o", earlier)
    assert os.strerror(errno.EFBIG) in message
    assert is_untouched(earlier)


def test_an_output_that_cannot_be_written_is_refused_before_the_work(command, earlier, monkeypatch):
    def read_only(*_, **__):  # permissions do not bind root, who often runs tests
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(tiny, "build", lambda: pytest.fail("the work started"))
    assert "a folder" in refusal(*command, "-o", earlier.parent)
    assert "No such file" in refusal(*command, "-o", earlier.parent / "absent/result")
    monkeypatch.setattr(Path, "touch", read_only)
    assert "Read-only" in refusal(*command, "-o", earlier)
    assert is_untouched(earlier)


def test_ctrl_c(command, earlier, monkeypatch):
    def interrupt_half_way(path, read=folder.read_image):
        if path.name == "070.png":
            raise KeyboardInterrupt
        return read(path)

    monkeypatch.setattr(folder, "read_image", interrupt_half_way)
    assert run(*command, "-o", earlier).exit_code == 130
    assert is_untouched(earlier)


@pytest.mark.parametrize(("name", "exit_code"), [("SIGTERM", 143), ("SIGKILL", -signal.SIGKILL)])
def test_a_kill_while_rows_are_written(name, exit_code, clean_pictures, earlier):
    arguments = ["predict", clean_pictures, "--model", "tests.cli.tiny:build_dying", *PREPROCESSING, "--strength", "0"]
    process = subprocess.run(
        [sys.executable, "-m", "unshift", *arguments, "-o", earlier],
        env=os.environ | {"DYING_SIGNAL": name},
        cwd=tiny.ROOT,
        capture_output=True,
    )
    assert process.returncode == exit_code
    assert earlier.read_text() == "earlier"
    assert is_untouched(earlier) == (name == "SIGTERM")
