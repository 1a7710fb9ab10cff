"""The demo, and then the README's commands and Python exactly as printed."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
from PIL import Image

from tests.cli.helpers import refusal, succeed
from unshift.demo.picture import PICTURE

README = (Path(__file__).parents[1] / "README.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.DOTALL | re.MULTILINE)


def test_the_demo_tells_its_story_offline_and_the_readme_runs_after_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    demo = json.loads(succeed("demo", "--json").stdout)
    printed, scanned, handwritten = demo["accuracy"].values()
    assert min(printed["plain"], printed["NP-C"]) > 0.95
    assert scanned["NP-C"] > scanned["plain"] + 0.2
    assert handwritten["adapted"] > handwritten["plain"] + 0.1
    assert [verdict.split(":")[0] for verdict in demo["verdicts"].values()] == ["No drift", "Drift", "Drift"]
    assert PICTURE.recognises(tmp_path / "unshift-demo.png")

    set_up, *scripts = blocks("sh")
    assert [shlex.split(line, comments=True)[:2] for line in set_up.splitlines()] == [
        ["pip", "install"],
        ["unshift", "demo"],
    ]
    for line in "".join(scripts).replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "cd":
            monkeypatch.chdir(*arguments)
        else:
            assert program == "unshift"
            succeed(*arguments)
    assert len((Path("predictions.csv")).read_text().splitlines()) == 401
    assert not blocks("py")
    for block in blocks("python"):
        subprocess.run([sys.executable, "-c", block], check=True)


@pytest.mark.parametrize(("flag", "cause"), [("-o", "would replace"), ("--folder", "something else")])
def test_the_demo_replaces_nothing_of_the_users(tmp_path, monkeypatch, flag, cause):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (8, 8)).save("photo.png")
    assert cause in refusal("demo", flag, "photo.png" if flag == "-o" else ".")
    assert [path.name for path in tmp_path.iterdir()] == ["photo.png"]
