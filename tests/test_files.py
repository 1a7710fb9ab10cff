import os

import pytest

from unshift import UnshiftError
from unshift.files import OutputKind, atomic_output

NOTES = OutputKind("a note", rb"\Anote")


def write(path, text):
    with atomic_output(path, NOTES) as partial:
        partial.write_text(text)


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    write(path := tmp_path / "private", "note one")
    path.chmod(mode)
    with atomic_output(path, NOTES) as partial:
        partial.write_text("note two")
        assert not partial.stat().st_mode & 0o077 & ~mode
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("note two", mode)


def test_only_an_empty_file_or_one_of_the_same_kind_is_replaced(tmp_path):
    (tmp_path / "empty").touch()
    write(tmp_path / "empty", "note")
    (tmp_path / "labels.csv").write_text("file,label")
    (tmp_path / "link").symlink_to("labels.csv")
    for name in ("labels.csv", "link"):
        with pytest.raises(UnshiftError, match="not a note"):
            write(tmp_path / name, "note")
    assert (tmp_path / "labels.csv").read_text() == "file,label"


def test_a_link_stays_a_link_and_one_to_itself_is_refused(tmp_path):
    (tmp_path / "latest").symlink_to("dated")
    write(tmp_path / "latest", "note")
    assert ((tmp_path / "latest").is_symlink(), (tmp_path / "dated").read_text()) == (True, "note")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(UnshiftError, match="back to itself"):
        write(tmp_path / "loop", "note")


def test_a_dash_is_standard_output(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write("-", "note")
    assert (capsys.readouterr().out, os.listdir()) == ("note", [])
