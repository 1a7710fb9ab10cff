"""The commands for the paper's tables and figures, on a few images in the official layouts."""

import numpy as np
import pytest
import torch
from PIL import Image

import unshift
from benchmarks.paper.__main__ import main
from tests.evaluation.helpers import MEAN, STD, stripes, trained
from unshift.data.preprocessing import Preprocessing
from unshift.models.model import Model

CLASSES = ("airplane", "automobile", "bird")
INPUT = Preprocessing(size=(32, 32), mean=MEAN, std=STD)


def tiled(count, seed):
    pixels, labels = stripes(count, seed)
    return pixels.repeat(1, 3, 3, 1)[:, :32, :32].numpy(), labels.numpy()


CLEAN, CLEAN_LABELS = tiled(30, seed=0)
CLEAR, LABELS = tiled(150, seed=2)
FOGGY = (np.random.default_rng(0).uniform(0.2, 1, (150, 1, 1, 1)) * (CLEAR - 128.0) + 135).astype(np.uint8)


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    records = np.hstack([CLEAN_LABELS[:, None], CLEAN.transpose(0, 3, 1, 2).reshape(30, -1)]).astype(np.uint8)
    for name in ("data_batch_1.bin", "test_batch.bin"):
        records.tofile(tmp_path / name)
    (corrupted := tmp_path / "CIFAR-10-C").mkdir()
    np.save(corrupted / "fog.npy", FOGGY)
    np.save(corrupted / "labels.npy", LABELS)
    monkeypatch.setattr("benchmarks.paper.subjects.load", lambda file: Model("tiny", trained(), INPUT, CLASSES))
    return list(map(str, ["--clean", tmp_path, "--corrupted", corrupted, "--output", tmp_path, "--model", "a", "b"]))


@torch.no_grad()
def test_each_row_of_a_table_is_its_own_methods_accuracy(arguments, capsys):
    model = trained().eval()
    calibration = unshift.calibrate(model, INPUT.normalise(CLEAN), quantiles=256)
    methods = {"plain": model, "BN-adapt": unshift.BNAdapt(model, 4), "NP-C": unshift.PaperNPC(model, calibration)}
    expected = {
        f"BN {name}": f"{100 * (method(INPUT.normalise(FOGGY)).argmax(1).numpy() == LABELS).mean():.1f} ± 0.0"
        for name, method in methods.items()
    }
    assert len(set(expected.values())) == 3

    main(["table2", *arguments])
    header, _, *rows = (line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines() if " | " in line)
    assert {row[0]: row[header.index("Corrupted")] for row in rows} == expected
    with pytest.raises(SystemExit, match="on mnist"):
        main(["table1", *arguments])


def test_table3_corrupts_labelled_photos_where_there_is_no_imagenet_c(arguments, tmp_path, capsys):
    for index, (pixels, label) in enumerate(zip(CLEAN, CLEAN_LABELS, strict=True)):
        (folder := tmp_path / "photos/val" / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((64, 64)).save(folder / f"{index}.png")
    main(["table3", "--data", str(tmp_path), "--clean", str(tmp_path / "photos/val"), "--model", "a", "--sample", "1"])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("| tiny")]
    assert [row[1] for row in rows] == ["plain", "BN-adapt", "NP-C"]
    assert all(100 / 3 < float(row[2]) < 100 for row in rows)


@pytest.mark.parametrize(
    ("figure", "row"),
    [("figure3", "| all |"), ("figure4", "| Layers | 0 | 1 | 2 |"), ("figure6", "| fog | "), ("figure7", "| 0")],
)
def test_a_figure_prints_its_numbers_and_saves_a_plot(arguments, tmp_path, capsys, figure, row):
    main([figure, *arguments, "--sample", "3"])
    assert row in capsys.readouterr().out
    assert (tmp_path / f"paper-{figure}.png").read_bytes().startswith(b"\x89PNG")
