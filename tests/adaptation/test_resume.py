from pathlib import Path

import pytest

import unshift
from tests.adaptation.shapes import SOURCE, TARGET, same_weights, trained
from unshift.adaptation.adda.selection import Selection
from unshift.training import state

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def adapt(path, target=TARGET):
    return unshift.adda(*trained(batch_norm=True), SOURCE, target, steps=4, refine_steps=6, resume=path)


@pytest.mark.parametrize("saves", [2, 4, 7], ids=["adversarial", "between the stages", "refinement"])
def test_a_run_that_dies_while_it_saves_resumes_to_the_same_result(saves, tmp_path, monkeypatch):
    expected, path, written = adapt(None), tmp_path / "run", []

    def die_half_way(partial, content, write=Path.write_bytes):
        if len(written) == saves:
            write(partial, content[: len(content) // 2])
            raise KeyboardInterrupt
        written.append(content)
        write(partial, content)

    with monkeypatch.context() as patch:
        patch.setattr(state, "SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(Path, "write_bytes", die_half_way)
        with pytest.raises(KeyboardInterrupt):
            adapt(path)
    assert path.read_bytes() == written[-1]

    rounds, consider = [], Selection.consider
    monkeypatch.setattr(Selection, "consider", lambda *arguments: rounds.append(consider(*arguments)))
    resumed = adapt(path)
    assert len(rounds) == len(expected.history) - 1 - saves
    assert resumed.history == expected.history
    assert same_weights(resumed.model, expected.model)


def test_the_state_of_another_run_is_refused(tmp_path):
    adapt(tmp_path / "run")
    with pytest.raises(ValueError, match="differs in images"):
        adapt(tmp_path / "run", TARGET[1:])
