"""The manual's examples: Python blocks run, command lines parse, and links lead somewhere.

Blocks marked `python` run as they stand. Those marked `py` name a user's files and a hub's model, and get small
stand-ins. The README's are run in test_first_steps.py.
"""

import json
import re
import runpy
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from typer.main import get_command

import unshift
from tests.data.pictures import picture, save_pictures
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


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    """The folders and files that the manual's stories name, in the current folder. Returns the user's model."""
    monkeypatch.chdir(tmp_path)
    files = [f"{name}/{place}.png" for name in ("cat", "dog") for place in range(16)]
    for folder in ("train", "clean", "photos", "this_week", "next_week"):
        save_pictures(tmp_path / folder, files)
    Path("metadata.csv").write_text("image_id,site,dx\n" + "".join(f"{file},a,{file[:3]}\n" for file in files))

    config = {"architecture": "test_resnet", "num_classes": 2, "pretrained_cfg": {"input_size": [3, 32, 32]}}
    weights = timm.create_model("test_resnet", num_classes=2).state_dict()
    Path("hub").mkdir()
    Path("hub/config.json").write_text(json.dumps(config))
    save_file(weights, "hub/model.safetensors")
    torch.save({"state_dict": {f"net.{name}": value for name, value in weights.items()}}, "last.ckpt")
    model = unshift.load("hub", classes="train/", size=32, mean=MEAN, std=STD)
    model.save("shop.safetensors")

    # No download, and no long fit.
    monkeypatch.setattr(unshift, "check", partial(unshift.check, teacher=None))
    monkeypatch.setattr(unshift, "adapt", partial(unshift.adapt, teacher=None, method="pooled-bn"))
    monkeypatch.setattr(unshift, "tune", partial(unshift.tune, steps=1, shifts=["contrast"]))
    return model


def has_a_named_row_an_image(names):
    return len(names["rows"]) == 32 and {row["label"] for row in names["rows"]} <= {"cat", "dog"}


def opens(path):
    return unshift.load(path).classes == ["cat", "dog"]


# A page, words of one of its blocks, and what must hold after it.
STORIES = [
    ("adaptation", 'result.save("adapted.safetensors")', lambda names: opens("adapted.safetensors")),
    ("check", 'result.save("check.html")', lambda names: names["result"].drifted is False),
    ("evaluation", 'load("shop.safetensors")', lambda names: "this_week" in Path("report.html").read_text()),
    ("guide", 'model.save("mine.safetensors")', lambda names: opens("mine.safetensors")),
    ("guide", 'calibrate(model, "clean/")', has_a_named_row_an_image),
    ("images", "unshift.LabelTable(", lambda names: "top1" in json.dumps(names["result"].to_dict())),
    ("models", 'weights="last.ckpt", classes=["cat", "dog"]', has_a_named_row_an_image),
]


def story(page, words):
    found = [block for block in blocks(ROOT / f"docs/{page}.md", "(?:py|python)") if words in block]
    assert found, f"No block of {page}.md holds {words}."
    return compile(re.sub(r'"timm/[\w.]+"', '"hub"', found[0]), f"{page}.md", "exec")


@pytest.mark.parametrize(("page", "words", "holds"), STORIES, ids=[f"{page}: {words}" for page, words, _ in STORIES])
def test_examples_on_a_users_files_run(page, words, holds, users_files):
    exec(story(page, words), names := {"torch": torch, "unshift": unshift, "model": users_files})
    assert holds(names)


def test_the_example_that_compiles_gives_the_same_answers(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    names = what_the_manual_assumes()
    robust = names["robust"] = unshift.NPC(names["model"], names["calibration"])
    exec(story("serving", "torch.compile("), names)
    for form in (names["compiled"], names["program"].module()):
        torch.testing.assert_close(form(names["batch"]), robust(names["batch"]), atol=1e-3, rtol=1e-3)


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


@pytest.mark.parametrize(
    ("file", "before"),
    [("pyproject.toml", 'version = "'), ("CITATION.cff", "version: "), ("CHANGELOG.md", "## ")],
)
def test_the_version_is_the_same_everywhere(file, before):
    assert re.findall(rf"^{before}(\d[\d.]+)", (ROOT / file).read_text(), re.MULTILINE)[0] == unshift.__version__
