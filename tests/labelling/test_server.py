"""The server's guards, and what may go wrong with the table."""

import errno
import io
import os
import socket
from urllib.parse import urlsplit

import numpy as np
import pytest
import requests
from PIL import Image

from tests.cli.helpers import refusal
from tests.labelling.sitting import running, table, write_files
from unshift.data.sources import open_images, read_labels
from unshift.labelling.sheet import Answer, Sheet


@pytest.fixture
def command(tmp_path):
    return [*write_files(tmp_path), "-o", tmp_path / "labels.csv"]


class Tab:
    def __init__(self, link):
        self.link, self.http = link, requests.Session()
        self.http.trust_env, self.tab = False, None
        state = self.post("open").json()
        self.tab, self.cards = state["tab"], [card["index"] for card in state["cards"]]

    def post(self, action, headers=None, **body):
        origin = {"Origin": f"http://{urlsplit(self.link).netloc}"}
        return self.http.post(self.link + action, json={"tab": self.tab} | body, headers=origin | (headers or {}))


def test_only_the_link_works_and_only_for_its_own_page(command, tmp_path):
    with running(*command) as link:
        tab, root = Tab(link), f"http://{urlsplit(link).netloc}/"
        get = tab.http.get
        assert urlsplit(link).hostname == "127.0.0.1"
        assert get(link, headers={"Host": "localhost:9"}).ok  # the near end of a tunnel
        assert [get(root + path).status_code for path in ("", "page.js", "wrong/image/0", "é/")] == [403] * 4
        assert get(link, headers={"Host": "other.example"}).status_code == 403
        for origin in ("http://other.example", "http://127.0.0.1:9", "null", None):
            assert tab.post("answer", {"Origin": origin}, index=tab.cards[0], label="yellow").status_code == 403
        assert get(link + "image/0").ok
        assert not any(get(link + path).ok for path in ("image/999", "example/0", "..%2Fserver.py", "labels.csv"))
        for body in ({"index": 999, "label": "yellow"}, {"label": 3}, {"index": tab.cards[0], "label": "N/A"}):
            assert tab.post("answer", **body).status_code == 400
    assert not (tmp_path / "labels.csv").exists()


def test_a_second_server_and_a_port_in_use(command, tmp_path):
    with running(*command):
        assert "Another run is writing" in refusal(*command)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in refusal(*command, "--port", taken.getsockname()[1])


def test_a_full_disk_and_an_edit_by_hand_lose_no_label(command, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    labels = tmp_path / "labels.csv"
    with running(*command) as link:
        tab = Tab(link)
        tab.post("answer", index=tab.cards[0], label="YELLOW")
        with monkeypatch.context() as patched:
            patched.setattr(os, "fsync", full)
            assert "No space left" in tab.post("answer", index=tab.cards[1], label="(none)").text
        assert [row["label"] for row in table(labels)] == ["yellow"]
        labels.write_text(labels.read_text("utf-8-sig").replace("yellow", "edited"))
        assert tab.post("answer", index=tab.cards[2], label="yellow").json()["labels"] == 2
    assert [row["label"] for row in table(labels)] == ["edited", "yellow"]


@pytest.mark.parametrize("text", ["file,label,note\n001.png,yellow,mine\n", "notes", "file,label\nother.png,yellow\n"])
def test_another_file_is_left_alone(text, command, tmp_path):
    (tmp_path / "labels.csv").write_text(text)
    assert "choose another output" in refusal(*command)
    assert (tmp_path / "labels.csv").read_text() == text


def test_deep_images_have_the_levels_that_the_model_gets(command, tmp_path):
    levels = np.random.default_rng(0).integers(4096, size=(52, 52), dtype=np.uint16)
    Image.fromarray(levels).save(tmp_path / "new" / "000.png")
    with running(*command, "--pixel-max", 4095) as link:
        shown = Image.open(io.BytesIO(Tab(link).http.get(link + "large/0").content))
    np.testing.assert_allclose(shown, levels / 4095 * 255, atol=0.51)


def test_the_other_commands_read_the_table_back(tmp_path):
    files = [" a.png", "-b;c.png", 'd,"e".png', "f.png", "gone.png"]
    labels = ["-1", "@home", 'say "x", y', "", "(none)"]
    sheet = Sheet(tmp_path / "labels.csv", files)
    for index, label in enumerate(labels):
        sheet.record(index, Answer(label, "chosen"))
    assert Sheet(sheet.path, files).answers == sheet.answers
    for file in files[:4]:
        Image.new("L", (4, 4)).save(tmp_path / file)
    with pytest.warns(UserWarning, match="no longer has 1 of the images in labels.csv, such as gone.png"):
        assert read_labels(open_images(tmp_path), sheet.path) == dict(enumerate(labels[:3]))
