"""The demo, and then the README's commands and Python as printed."""

import json
import re
import shlex
from collections import Counter
from pathlib import Path

import huggingface_hub.constants
import pytest
from PIL import Image

from tests.cli.helpers import refusal, succeed
from tests.labelling.sitting import table
from unshift.demo.picture import PICTURE

README = (Path(__file__).parents[1] / "README.md").read_text()
SHORTER = {"adapt": ["--target-epochs", 2], "calibrate": ["--steps", 2]}  # here they need only run


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.DOTALL | re.MULTILINE)


def test_the_demo_tells_its_story_offline_and_the_readme_runs_after_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    demo = json.loads(succeed("demo", "--json").stdout)
    printed, scanned, handwritten = demo["accuracy"].values()
    assert min(printed["plain"], printed["NP-C"], printed["adapted"]) > 0.95
    assert scanned["NP-C"] > scanned["plain"] + 0.1
    assert handwritten["adapted"] > handwritten["plain"] + 0.3
    assert demo["adapt"]["ship"] is True
    for when, model in (("before", "plain"), ("after", "adapted")):
        assert abs(demo["adapt"]["expected_accuracy"][when]["estimate"] - handwritten[model]) < 0.15
    rows = table(Path("unshift-demo/labels.csv"))
    assert [row["label"] for row in rows] == [row["file"][0] for row in rows]
    assert Counter(row["asked"] for row in rows) == {"chosen": 45, "random": 15}
    earlier_readmes_use = "model.safetensors calibration.safetensors train scanned handwritten handwritten-test"
    assert {path.name for path in Path("unshift-demo").iterdir()} >= set(earlier_readmes_use.split())
    assert [verdict.split(":")[0] for verdict in demo["verdicts"].values()] == ["No drift", "Drift", "Drift"]
    assert PICTURE.recognises(tmp_path / "unshift-demo.png")

    monkeypatch.setattr("unshift.labelling.server.serve", lambda *_: None)  # a user who finishes at once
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
            succeed(*arguments, *SHORTER.get(arguments[0], []))
    assert len((Path("predictions.csv")).read_text().splitlines()) == 401
    assert not blocks("py")
    for block in blocks("python"):
        exec(block, {})


@pytest.mark.parametrize(("flag", "cause"), [("-o", "would replace"), ("--folder", "something else")])
def test_the_demo_replaces_nothing_of_the_users(tmp_path, monkeypatch, flag, cause):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (8, 8)).save("photo.png")
    assert cause in refusal("demo", flag, "photo.png" if flag == "-o" else ".")
    assert [path.name for path in tmp_path.iterdir()] == ["photo.png"]
