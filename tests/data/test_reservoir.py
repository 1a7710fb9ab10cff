import numpy as np

from unshift.data.reservoir import Reservoir


def test_every_item_has_the_same_chance():
    rng, times_kept = np.random.default_rng(0), np.zeros(20)
    for _ in range(2000):
        sample = Reservoir(rng)
        for item in range(20):
            sample.offer(item, room=5)
        assert len(set(sample.kept)) == 5
        times_kept[sample.kept] += 1
    assert np.abs(times_kept / 2000 - 5 / 20).max() < 0.04
