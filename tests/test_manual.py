"""The manual's examples: Python blocks run, command lines parse, and links lead somewhere.

The README's are run in test_first_steps.py.
"""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from typer.main import get_command

import unshift
from tests.data.pictures import picture
from unshift.cli.main import COMMANDS, app
from unshift.data.preprocessing import Preprocessing

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("benchmarks/**/*.md"))]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def command_lines():
    scripts = "\n".join(block for page in PAGES for block in blocks(page, "(?:sh|bash)")).replace("\\\n", " ")
    lines = re.findall(r"(?:^\s*|/bin/|-m |&& )unshift ([^|>;&\n]*)", scripts, re.MULTILINE)
    return sorted({*lines})


def what_the_manual_assumes():
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, stride=2), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 8, 3, stride=2), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10)),
    ).eval()
    pixels = np.stack([picture(seed, 32, 32) for seed in range(64)])
    images = Preprocessing(size=(32, 32), mean=MEAN, std=STD).normalise(pixels)
    calibration = unshift.calibrate(model, images, mean=MEAN, std=STD)
    data = {"images": images, "labels": torch.arange(64) % 10, "batch": images[:4], "MEAN": MEAN, "STD": STD}
    return {"torch": torch, "unshift": unshift, "model": model, "calibration": calibration} | data


@pytest.mark.parametrize("page", [page for page in PAGES[1:] if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = what_the_manual_assumes()
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("line", command_lines())
def test_command_lines_parse(line):
    name, *arguments = shlex.split(re.sub(r"\$\{?\w+\}?", "1", line), comments=True)
    if not name.startswith("-") and "--help" not in arguments:
        assert get_command(app).commands[name].make_context(name, arguments).args == []


def test_the_manual_shows_every_command():
    assert {line.split()[0] for line in command_lines()} >= set(COMMANDS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_digits_example_shows_a_gain():
    plain, corrected = runpy.run_path(str(ROOT / "examples/correct_digits.py"))["main"]()
    assert corrected > plain
