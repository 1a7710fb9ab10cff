from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from unshift import UnshiftError
from unshift.training import RunState

STORED = Path(__file__).parents[1] / "stored" / "run-state-v1.safetensors"


def fresh_parts():
    model = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.5, momentum=0.9)
    return {"model": model, "optimizer": optimizer, "generator": torch.Generator(), "counts": torch.zeros(3)}


def test_every_kind_of_part_comes_back(tmp_path):
    saved, loaded = fresh_parts(), fresh_parts()
    saved["model"](torch.ones(2)).backward()
    saved["optimizer"].step()
    saved["generator"].manual_seed(5)
    saved["counts"] += 2
    RunState(tmp_path / "state", {"size": (1, 2)}).save(saved, {"step": 7})

    assert RunState(tmp_path / "state", {"size": (1, 2)}).restore(loaded) == {"step": 7}
    assert torch.equal(loaded["model"].weight, saved["model"].weight)
    assert loaded["optimizer"].state[loaded["model"].weight]["momentum_buffer"].tolist() == [[1, 1]]
    assert torch.rand(1, generator=loaded["generator"]) == torch.rand(1, generator=saved["generator"])
    assert loaded["counts"].tolist() == [2, 2, 2]


@pytest.mark.parametrize("version", [1, 2])
def test_the_stored_file_of_each_version_opens(version):
    parts = fresh_parts()
    del parts["generator"]
    assert RunState(STORED.with_stem(f"run-state-v{version}"), {"seed": 0}).restore(parts) == {"step": 1}
    assert parts["model"].weight.tolist() == [[0.5, 1.5]]
    assert parts["counts"].tolist() == [1, 2, 3]


def test_a_cut_file_comes_with_advice(tmp_path):
    (tmp_path / "run.resume").write_bytes(STORED.read_bytes()[:-9])
    with pytest.raises(UnshiftError, match="delete it to start the run again"):
        RunState(tmp_path / "run.resume", {"seed": 0}).restore({})


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(at=st.integers(0, STORED.stat().st_size - 1), byte=st.integers(0, 255), cut=st.booleans())
def test_a_damaged_file_loads_or_gets_a_clear_error(tmp_path_factory, at, byte, cut):
    content = STORED.read_bytes()
    path = tmp_path_factory.getbasetemp() / "damaged-state"
    path.write_bytes(content[:at] if cut else content[:at] + bytes([byte]) + content[at + 1 :])
    try:
        outcome = RunState(path, {"seed": 0}).restore({"model": nn.Linear(2, 1), "counts": torch.zeros(3)})
    except UnshiftError as error:
        outcome = str(error)
    assert str(path) in outcome if isinstance(outcome, str) else not cut


@pytest.mark.parametrize("fused", [False, True])
def test_adams_next_step_is_the_same_with_channels_last(fused, tmp_path):
    def run():
        model = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
        return {"model": model, "optimizer": torch.optim.AdamW(model.parameters(), 0.1, fused=fused)}

    def step(parts, images):
        parts["optimizer"].zero_grad()
        parts["model"](images).square().sum().backward()
        parts["optimizer"].step()

    unbroken, resumed, (first, second) = run(), run(), torch.randn(2, 2, 3, 5, 5)
    step(unbroken, first)
    RunState(tmp_path / "state", {}).save(unbroken, {})
    RunState(tmp_path / "state", {}).restore(resumed)
    for parts in (unbroken, resumed):
        step(parts, second)
    assert torch.equal(resumed["model"].weight, unbroken["model"].weight)


def test_an_added_setting_is_compared_only_where_the_file_has_it(tmp_path):
    assert RunState(STORED, {"seed": 0}, {"task": "binary"}).restore({}) == {"step": 1}
    RunState(tmp_path / "state", {"seed": 0}, {"task": "binary"}).save({}, {})
    with pytest.raises(UnshiftError, match="differs in task"):
        RunState(tmp_path / "state", {"seed": 0}, {"task": "multilabel"}).restore({})
