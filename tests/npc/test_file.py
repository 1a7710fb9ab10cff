import json
import random
import shutil
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch

import unshift
from tests.npc.helpers import Net, close
from unshift import Calibration, UnshiftError

STORED = Path(__file__).parents[1] / "stored"


def rewrite(path, change):
    with safetensors.safe_open(path, "pt") as opened:
        metadata = opened.metadata() | {"format_version": "1"}  # which has no checksum to give the change away
    del metadata["checksum"]
    tensors = safetensors.torch.load(path.read_bytes())
    change(tensors, metadata)
    safetensors.torch.save_file(tensors, path, metadata)


@pytest.fixture
def file(tuned, tmp_path):
    tuned.save(tmp_path / "tuned.safetensors")
    return tmp_path / "tuned.safetensors"


@pytest.mark.parametrize("name", ["calibration", "tuned"])
def test_a_saved_calibration_gives_the_same_model(request, net, name, tmp_path):
    original, images = request.getfixturevalue(name), torch.randn(4, 3, 16, 16)
    original.save(tmp_path / "saved.safetensors")
    loaded = Calibration.load(str(tmp_path / "saved.safetensors"))
    assert json.dumps(loaded.describe()) == json.dumps(original.describe())
    assert torch.equal(unshift.NPC(net, loaded)(images), unshift.NPC(net, original)(images))
    assert torch.equal(unshift.NPC(net, loaded).shift_score(images), unshift.NPC(net, original).shift_score(images))


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_version_still_gives_what_it_gave(version):
    case = safetensors.torch.load_file(STORED / f"calibration-v{version}-case.safetensors")
    images, logits, scores = (case.pop(name) for name in ("images", "logits", "scores"))
    model = Net().eval()
    model.load_state_dict(case)
    robust = unshift.NPC(model, Calibration.load(STORED / f"calibration-v{version}.safetensors"))
    assert close(robust(images), logits, 1e-3)
    assert close(robust.shift_score(images), scores, 1e-3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tensors, metadata: metadata.update(format_version="3"), "version 3.*upgrade"),
        (lambda tensors, metadata: metadata.pop("format"), "not an unshift calibration"),
        (lambda tensors, metadata: metadata.update(record="[" * 100_000), "metadata cannot be read"),
        (lambda tensors, metadata: metadata.update(record="{}"), "no valid origin"),
        (lambda tensors, metadata: tensors.pop("channel/relu:2"), "channel/relu:2 is missing"),
        (lambda tensors, metadata: tensors["layer/relu:1"].fill_(float("nan")), "NaN"),
        (lambda tensors, metadata: tensors.update({"gate/hidden": torch.zeros(3, 3)}), "cannot have shape"),
        (lambda tensors, metadata: tensors.update({"mix/nowhere:1": torch.zeros(1)}), "belongs to no site"),
    ],
)
def test_a_damaged_file_says_what_is_wrong(file, change, cause):
    rewrite(file, change)
    with pytest.raises(UnshiftError, match=cause):
        Calibration.load(file)


def test_random_damage_gives_a_clear_error_or_a_model_that_runs(file, net):
    whole, rng, refused = file.read_bytes(), random.Random(0), 0
    header = 8 + int.from_bytes(whole[:8], "little")
    for _ in range(300):
        damaged = bytearray(whole[: rng.randrange(len(whole))] if rng.random() < 0.1 else whole)
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(header)
            damaged[at : at + 1] = bytes([rng.choice(b"0123456789") if rng.random() < 0.7 else rng.randrange(256)])
        file.write_bytes(damaged)
        try:
            assert unshift.NPC(net, Calibration.load(file))(torch.zeros(1, 3, 16, 16)).shape == (1, 10)
        except UnshiftError:
            refused += 1
    assert refused > 200


def test_files_and_headers_past_the_limits_are_refused_unread(tmp_path):
    path = tmp_path / "huge.safetensors"
    for size, header, limit in ((2**30 + 1, 8, "1,024 MiB"), (2**26, 2**25, "16 MiB"), (100, 2**60, "damaged")):
        with path.open("wb") as file:
            file.write(header.to_bytes(8, "little"))
            file.truncate(size)
        with pytest.raises(UnshiftError, match=limit):
            Calibration.load(path)


def test_a_failed_save_leaves_the_earlier_file_whole(file, calibration, monkeypatch):
    before = file.read_bytes()

    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupted)
    with pytest.raises(KeyboardInterrupt):
        calibration.save(file)
    assert file.read_bytes() == before
    assert list(file.parent.iterdir()) == [file]


def test_a_file_whose_second_half_is_zeros_is_refused(file):
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(UnshiftError, match="checksum"):
        Calibration.load(file)


def test_saving_never_replaces_a_file_of_another_kind(calibration, net, tmp_path):
    safetensors.torch.save_file(net.state_dict(), tmp_path / "weights.safetensors")
    before = (tmp_path / "weights.safetensors").read_bytes()
    with pytest.raises(UnshiftError, match="would replace"):
        calibration.save(tmp_path / "weights.safetensors")
    assert (tmp_path / "weights.safetensors").read_bytes() == before
    calibration.save(shutil.copy(STORED / "calibration-v1.safetensors", tmp_path))
