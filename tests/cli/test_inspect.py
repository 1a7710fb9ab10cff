import json
import shutil

import pytest
import torch

import unshift
from tests.cli.helpers import refusal, succeed
from tests.models.test_weights import STORED
from unshift.npc import ready


def test_a_calibration(tiny_calibration):
    sites = unshift.Calibration.load(tiny_calibration).sites
    lines = succeed("inspect", tiny_calibration).stdout.splitlines()
    assert {"model: tests.cli.tiny:build", "images: 101", "  mean: 0.5, 0.5, 0.5", "sites: 2"} <= set(lines)
    assert [line.split()[0] for line in lines[-2:]] == sites
    described = json.loads(succeed("inspect", tiny_calibration, "--json").stdout)
    assert [site["name"] for site in described["sites"]] == sites


def test_a_ready_calibration_by_its_models_name(tiny_calibration, tmp_path, monkeypatch):
    monkeypatch.setattr(ready, "FOLDER", tmp_path)
    shutil.copy(tiny_calibration, ready.ready_path("some/model"))
    assert succeed("inspect", "some/model").stdout == succeed("inspect", tiny_calibration).stdout


def test_a_weights_file():
    assert {"kind: weights", "labels: dark, light", "values: 10"} <= set(succeed("inspect", STORED).stdout.splitlines())


def test_a_checkpoint(tmp_path):
    torch.save({"model": torch.nn.Linear(4, 2).state_dict(), "classes": ["a", "b"]}, tmp_path / "last.pt")
    assert {"labels: a, b", "values: 10"} <= set(succeed("inspect", tmp_path / "last.pt").stdout.splitlines())


@pytest.mark.parametrize(("name", "cause"), [("absent", "There is no"), ("half", "damaged"), ("model.pt", "damaged")])
def test_refusals(name, cause, tiny_calibration, tmp_path):
    (tmp_path / "half").write_bytes(tiny_calibration.read_bytes()[:-100])
    (tmp_path / "model.pt").write_bytes(b"PK\3\4")
    assert cause in refusal("inspect", tmp_path / name)
