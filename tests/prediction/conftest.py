import pytest

import unshift
from tests.cli.tiny import build
from tests.data.pictures import save_pictures


@pytest.fixture
def photos(tmp_path):
    return save_pictures(tmp_path / "photos", [f"{place:03}.png" for place in range(24)])


@pytest.fixture
def model():
    return unshift.load(build(), classes=["ant", "bee", "cat", "dog"], size=16, mean=0.5, std=0.25)
