import pytest
import torch

import unshift
from tests.npc.helpers import MEAN, STD, Net, pictures


@pytest.fixture(scope="session")
def net():
    torch.manual_seed(0)
    return Net().eval()


@pytest.fixture(scope="session")
def calibration(net):
    return unshift.calibrate(net, pictures(128), mean=MEAN, std=STD)


@pytest.fixture(scope="session")
def tuned(net, calibration):
    return unshift.tune(net, calibration, pictures(400), shifts=["contrast", "gaussian_noise"], steps=60)
