"""The commands for the paper's tables and figures, on a few images in the official layouts."""

import numpy as np
import pytest

from benchmarks.paper.__main__ import main
from tests.evaluation.helpers import untrained
from unshift.data.preprocessing import Preprocessing
from unshift.models.model import Model

CLASSES = ("airplane", "automobile", "bird")


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    records = np.hstack([np.arange(6)[:, None] % 3, rng.integers(256, size=(6, 3072))]).astype(np.uint8)
    for name in ("data_batch_1.bin", "test_batch.bin"):
        records.tofile(tmp_path / name)
    (corrupted := tmp_path / "CIFAR-10-C").mkdir()
    np.save(corrupted / "fog.npy", rng.integers(256, size=(15, 32, 32, 3), dtype=np.uint8))
    np.save(corrupted / "labels.npy", np.arange(15) % 3)

    model = untrained().eval()
    model[-1].bias.data[0] = 1000  # always "airplane", which is right for a third of the images
    classifier = Model("tiny", model, Preprocessing(size=(32, 32), mean=(0,) * 3, std=(1,) * 3), CLASSES)
    monkeypatch.setattr("benchmarks.paper.subjects.load", lambda file: classifier)
    return list(map(str, ["--clean", tmp_path, "--corrupted", corrupted, "--output", tmp_path, "--model", "a", "b"]))


def test_a_table_has_the_mean_and_deviation_over_models(arguments, capsys):
    main(["table2", *arguments])
    assert f"| BN NP-C | 2 |{' 33.3 ± 0.0 |' * 7} +0.0 ± 0.0 |" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="on mnist"):
        main(["table1", *arguments])


@pytest.mark.parametrize(
    ("figure", "row"),
    [("figure3", "| all |"), ("figure4", "| Layers | 0 | 1 | 2 |"), ("figure6", "| fog | +0.0 |"), ("figure7", "33.3")],
)
def test_a_figure_prints_its_numbers_and_saves_a_plot(arguments, tmp_path, capsys, figure, row):
    main([figure, *arguments])
    assert row in capsys.readouterr().out
    assert (tmp_path / f"paper-{figure}.png").read_bytes().startswith(b"\x89PNG")
