"""Two real processes on loopback."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

import unshift
from tests.cli.helpers import succeed
from tests.cli.tiny import MODEL, PREPROCESSING, ROOT, build, rows


def torchrun(*arguments, **environment):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--local-addr=127.0.0.1"]
    command = [sys.executable, *launcher, "--rdzv-endpoint=127.0.0.1:0", "-m", "unshift", *map(str, arguments)]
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
