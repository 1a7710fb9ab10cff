"""The faults of `benchmarks.faults`, on which the ready calibrations are judged."""

import numpy as np
import pytest

from benchmarks.faults.generators import HALVES, with_fault
from tests.npc.helpers import photos
from unshift.npc.tuning.shifts import resolve

FAULTS = [fault for half in HALVES.values() for fault in half]


@pytest.fixture(scope="module")
def photo():
    return photos()[0][:96, :128]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_changes_a_photo_in_the_same_way_each_time(photo, fault):
    faulty = with_fault(photo, fault, 0)
    assert (faulty.shape, faulty.dtype) == (photo.shape, photo.dtype)
    assert 1 < np.abs(faulty.astype(int) - photo).mean() < 128
    assert np.array_equal(faulty, with_fault(photo, fault, 0))


def test_the_halves_share_no_fault_with_each_other_or_with_tuning():
    assert len({fault.__name__ for fault in FAULTS} - {shift.name for shift in resolve("all", 224, 224, 3)}) == 10
