import pytest

from tests.cli.helpers import succeed
from tests.cli.tiny import MODEL, PREPROCESSING
from tests.data.pictures import save_pictures


@pytest.fixture(scope="session")
def clean_pictures(tmp_path_factory):
    return save_pictures(tmp_path_factory.mktemp("clean"), [f"{place:03}.png" for place in range(101)])


@pytest.fixture(scope="session")
def tiny_calibration(clean_pictures, tmp_path_factory):
    path = tmp_path_factory.mktemp("calibration") / "tiny.safetensors"
    succeed("calibrate", clean_pictures, *MODEL, *PREPROCESSING, "-o", path)
    return path


@pytest.fixture
def calibrated(tiny_calibration):
    """The arguments that name the tiny model and its calibration."""
    return (*MODEL, "--calibration", tiny_calibration)
