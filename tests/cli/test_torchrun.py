"""Two real processes on loopback."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import unshift
from tests.cli.helpers import succeed
from tests.cli.tiny import MODEL, PREPROCESSING, ROOT, build, rows
from tests.drift import scenes

SCENES = (*scenes.FLAGS, "--classes", ",".join(scenes.CLASSES), "--teacher", "none")


def torchrun(*arguments, program=("-m", "unshift"), **environment):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--local-addr=127.0.0.1"]
    command = [sys.executable, *launcher, "--rdzv-endpoint=127.0.0.1:0", *program, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def photos(clean_pictures, tmp_path_factory):
    """101 pictures, which two processes cannot share evenly, and a bad file in the second's shard."""
    folder = shutil.copytree(clean_pictures, tmp_path_factory.mktemp("torchrun") / "photos")
    (folder / "090-bad.png").touch()
    (folder / "095-bad.png").touch()
    return folder


def test_predict_gives_one_processs_result(photos, calibrated, tmp_path):
    job = torchrun("predict", photos, *calibrated, "-o", tmp_path / "out.csv", "--json")
    assert job.returncode == 0, job.stderr
    summary = json.loads(job.stdout)
    assert (summary["images"], len(summary["skipped"])) == (101, 2)

    single = json.loads(succeed("predict", photos, *calibrated, "--json", "--batch-size", 5).stdout)
    assert summary["correction"] == single["correction"]
    merged, alone = rows((tmp_path / "out.csv").read_text()), single["predictions"]
    for row, expected in zip(merged, alone, strict=True):
        assert row.pop("file") == expected.pop("file")
        assert [*map(float, row.values())] == pytest.approx([*map(float, expected.values())], abs=2e-4)


def test_calibrate_gives_one_processs_result(photos, tiny_calibration, tmp_path):
    job = torchrun("calibrate", photos, *MODEL, *PREPROCESSING, "-o", tmp_path / "out.safetensors")
    assert job.returncode == 0, job.stderr
    merged, alone = (unshift.Calibration.load(path) for path in (tmp_path / "out.safetensors", tiny_calibration))
    assert merged.origin == alone.origin
    images = torch.randn(4, 3, 16, 16)
    for strength in (None, 1.0):
        models = [unshift.NPC(build(), each, strength=strength) for each in (merged, alone)]
        results = [(model(images), model.shift_score(images)) for model in models]
        torch.testing.assert_close(*results, atol=2e-3, rtol=1e-3)


def test_a_process_that_dies_fails_the_job_and_leaves_no_half_written_output(photos, tmp_path):
    (tmp_path / "out.csv").write_text(header := "file,class_index,label,confidence,shift_score\n")
    dying = ("--model", "tests.cli.tiny:build_dying", *PREPROCESSING, "--strength", 0)
    job = torchrun("predict", photos, *dying, "-o", tmp_path / "out.csv", DYING_SIGNAL="SIGKILL")
    assert job.returncode != 0
    assert "SIGKILL" in job.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir() if ".resume" not in path.name} == {
        "out.csv": header
    }


@pytest.fixture
def sites(tmp_path):
    """A source, and a noisy target with a bad file in the second process's share."""
    names = [f"{scenes.CLASSES[label]}/{place:03}.png" for place, label in enumerate(scenes.LABELS)]
    new = scenes.save(tmp_path / "new", scenes.noisy(scenes.scenes()))
    (new / "100-bad.png").touch()
    return scenes.save(tmp_path / "train", scenes.scenes(seed=0), names), new


def test_check_gives_one_processs_result_and_adds_one_run_to_the_history(sites, tmp_path):
    command = ("check", sites[1], "--reference", sites[0], *SCENES, "--json", "--history")
    job = torchrun(*command, tmp_path / "shared.jsonl")
    assert job.returncode == 0, job.stderr
    shared, alone = json.loads(job.stdout), json.loads(succeed(*command, tmp_path / "alone.jsonl").stdout)
    assert (shared["verdict"], shared["skipped"]) == (alone["verdict"], alone["skipped"])
    assert shared["tests"]["features"]["size"] == pytest.approx(alone["tests"]["features"]["size"], abs=1e-4)
    assert len({len((tmp_path / name).read_text().splitlines()) for name in ("shared.jsonl", "alone.jsonl")}) == 1


def test_adapt_gives_one_processs_model(sites, tmp_path):
    command = ("adapt", *sites, *SCENES, "--method", "self-training", "--target-epochs", 1, "--json", "-o")
    job = torchrun(*command, tmp_path / "shared.safetensors")
    assert job.returncode == 0, job.stderr
    alone = json.loads(succeed(*command, tmp_path / "alone.safetensors").stdout)
    assert json.loads(job.stdout)["skipped"] == alone["skipped"] != []
    weights = [load_file(tmp_path / f"{name}.safetensors") for name in ("shared", "alone")]
    torch.testing.assert_close(*weights, atol=1e-2, rtol=1e-2)
    assert not list(tmp_path.glob("*.resume"))


LEAVES_NO_GROUP = """
import sys, torch, torch.distributed as dist
from unshift import distributed
with distributed.job():
    group = dist.group.WORLD
    torch.optim.AdamW([torch.zeros(1, requires_grad=True)]).step()
sys.exit(sys.getrefcount(group) - 2)
"""


def test_training_does_not_keep_the_groups_threads_alive_until_exit():
    job = torchrun(program=("--no-python", sys.executable, "-c", LEAVES_NO_GROUP))
    assert job.returncode == 0, job.stderr
