import pytest

from tests.adaptation.conftest import _own_cache, teacher  # noqa: F401
from tests.drift.scenes import CLASSES, LABELS, model, save, scenes
from unshift.drift import save_reference


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    names = [f"{CLASSES[label]}/{place:03}.png" for place, label in enumerate(LABELS)]
    return save(tmp_path_factory.mktemp("drift") / "train", scenes(seed=0), names)


@pytest.fixture(scope="session")
def saved(train):
    save_reference(model(), train, path := train.with_name("reference.safetensors"))
    return path
