import json
import subprocess
import sys

import pytest

from tests.cli.helpers import refusal, succeed
from tests.cli.tiny import ROOT
from tests.data.pictures import save_forms
from tests.evaluation.helpers import MODEL, save_classes, scores

FEW = ("--corruption", "fog", "--corruption", "contrast", "--severity", "5", "--batch-size", "8")


@pytest.fixture
def folder(tmp_path):
    return save_classes(tmp_path / "classes", 37)


def figures(*arguments):
    return json.loads(succeed("evaluate", *arguments, *MODEL, "--json").stdout)


def test_prints_a_table_and_writes_a_report(folder, tmp_path):
    calibration = tmp_path / "calibration.safetensors"
    succeed("calibrate", folder, *MODEL, "-o", calibration)
    arguments = (folder, *FEW, "--calibration", calibration)
    lines = succeed("evaluate", *arguments, *MODEL, "-o", tmp_path / "report.html").stdout.splitlines()
    expected = figures(*arguments)
    assert list(expected["methods"]) == ["plain", "npc", "bn-adapt", "tent"]
    assert lines[0] == expected["verdict"]
    for method in expected["methods"]:
        printed = [line.split()[1] for line in lines if line.startswith(f"{method} ")]
        assert printed == [f"{expected[row]['scores'][method]['top1']:.1f}" for row in ("clean", "corrupted")]
    assert "clean" not in "".join(lines).lower()
    assert {path.name for path in tmp_path.iterdir()} == {"classes", calibration.name, "report.html"}


def test_by_default_the_15_test_corruptions_at_five_severities(folder):
    result = figures(folder, "--sample", "1", "--method", "plain")
    assert (len(result["by_corruption"]), len(result["by_part"]), result["corrupted"]["images"]) == (15, 75, 75)
    assert "spatter" not in result["by_corruption"]


def test_a_folder_gets_a_sample_of_the_corruptions_unless_all_is_asked_for(tmp_path):
    arguments = (save_classes(tmp_path / "few", 12), "--method", "plain")
    quick, whole = figures(*arguments), figures(*arguments, "--sample", "all")
    assert (quick["corrupted"]["images"], whole["corrupted"]["images"]) == (75 * 10, 75 * 12)
    assert quick["clean"] == whole["clean"]
    assert "--sample all" in quick["notes"][0]


def test_outputs_replace_only_their_own_kind_and_hold_no_absolute_path(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder / "1" / "empty.png").touch()
    command = ("evaluate", folder, *MODEL, "--corruption", "none", "-o")
    for output in (tmp_path / "out.json", tmp_path / "out.html"):
        output.write_text('{"someone": "else"}')
        assert "would replace" in refusal(*command, output)
        output.unlink()
        succeed(*command, output)
        succeed(*command, output)
        assert "1/empty.png" in output.read_text()
        assert str(tmp_path) not in output.read_text()
    assert json.loads(succeed(*command, "-").stdout)["clean"]["images"] == 37
    assert {path.name for path in tmp_path.iterdir()} == {"classes", "out.json", "out.html"}


def test_a_limit_above_the_datas_size_reports_the_real_count(folder):
    assert figures(folder, "--corruption", "none", "--limit", "5000")["provenance"]["images"] == 37


def test_a_label_csv_gives_what_class_folders_do(folder, tmp_path):
    rows = [f"{file.relative_to(folder)};{file.parent.name}" for file in folder.glob("*/*")]
    (tmp_path / "labels.csv").write_text("\r\n".join(["File;Label", *rows]), encoding="utf-8-sig")
    assert scores(figures(folder, *FEW, "--labels", tmp_path / "labels.csv")) == scores(figures(folder, *FEW))


def test_a_folder_from_unshift_corrupt_gives_what_corrupting_on_the_fly_does(folder, tmp_path):
    succeed("corrupt", folder, "-o", tmp_path / "stored", *FEW[:-2])
    stored = figures(tmp_path / "stored", "--batch-size", "8")
    assert stored["by_part"] == figures(folder, *FEW)["by_part"]
    assert stored["clean"] is None
    assert "no snow images" in refusal("evaluate", tmp_path / "stored", *MODEL, "--corruption", "snow")
    assert "no uncorrupted images" in refusal("evaluate", tmp_path / "stored", *MODEL, "--corruption", "none")


def test_pictures_score_the_same_however_they_were_saved(tmp_path):
    for label in range(3):
        save_forms(tmp_path / "odd" / str(label), tmp_path / "plain" / str(label), seed=100 * label)
    odd, plain = (scores(figures(tmp_path / name, "--corruption", "contrast")) for name in ("odd", "plain"))
    assert [odd[key] == plain[key] for key in ("clean", "by_part", "by_class", "confusion")] == [True] * 4


def test_an_unreadable_file_is_named_once_skipped_and_counted(folder):
    (folder / "1" / "[red]cut.png").write_bytes((folder / "1" / "001.png").read_bytes()[:90])
    result = succeed("evaluate", folder, *MODEL, *FEW, "--json")
    assert result.stderr.count("[red]cut.png") == 1
    assert "Skipped 1 unreadable file." in result.stderr
    assert json.loads(result.stdout)["provenance"]["images"] == 3 * 37


def test_refusals(folder, tmp_path):
    assert "end in .html or .json" in refusal("evaluate", folder, *MODEL, "-o", tmp_path / "report.pdf")
    assert "Cannot write" in refusal("evaluate", folder, *MODEL, "-o", tmp_path / "absent" / "report.html")
    assert "have no labels" in refusal("evaluate", folder / "0", *MODEL)
    assert "There is no cifar10-c" in refusal("evaluate", f"cifar10-c:{folder}", *MODEL)
    for file in folder.glob("*/*"):
        file.write_bytes(b"")
    assert "cannot be read" in refusal("evaluate", folder, *MODEL)


def test_two_processes_give_the_result_of_one(folder, tmp_path):
    (folder / "2" / "empty.png").touch()
    succeed("calibrate", folder, *MODEL, "-o", folder / "calibration.safetensors")
    calibrated = (*FEW, "--calibration", folder / "calibration.safetensors", "--device", "cpu")
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = ["evaluate", folder, *MODEL, *calibrated, "-o", tmp_path / "two.json"]
    subprocess.run([*launch, "--nproc-per-node", "2", "-m", "unshift", *command], cwd=ROOT, check=True, timeout=600)
    two = json.loads((tmp_path / "two.json").read_text())
    assert scores(two) == scores(figures(folder, *calibrated))
    assert (two["provenance"]["processes"], two["provenance"]["images"]) == (2, 3 * 37)
    assert {path.name for path in tmp_path.iterdir()} == {"classes", "two.json"}
