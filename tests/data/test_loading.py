import threading
from itertools import count, islice

import numpy as np
import pytest
import torch

from unshift import UnshiftError
from unshift.data.imageset import ImageSet
from unshift.data.labels import with_label_sets, with_labels
from unshift.data.loading import load_batches, map_ahead, require_readable
from unshift.data.preprocessing import Preprocessing

UNSCALED = Preprocessing(size=(4, 4), mean=(0,), std=(1 / 255,))


def numbered(total, bad=()):
    def read(index):
        if index in bad:
            raise UnshiftError(f"Cannot read {index}.")
        return np.full((9, 7, 3), index, np.uint8)

    return ImageSet("numbered", total, read)


@pytest.mark.parametrize("workers", [0, 1, 4])
def test_images_keep_their_order_and_bad_ones_are_reported(workers):
    skipped = []
    images = numbered(10, bad={1, 3, 4, 5})
    batches = list(load_batches(images, UNSCALED, 3, workers=workers, on_skip=lambda at, _: skipped.append(at)))
    assert [batch.indices.tolist() for batch in batches] == [[0, 2], [6, 7, 8], [9]]
    assert torch.cat([batch.inputs for batch in batches]).mean((1, 2, 3)).round().tolist() == [0, 2, 6, 7, 8, 9]
    assert skipped == [1, 3, 4, 5]


def test_a_bad_image_raises_unless_someone_is_told():
    with pytest.raises(UnshiftError, match="Cannot read 2"):
        list(load_batches(numbered(4, bad={2}), UNSCALED, 2))


def test_work_runs_ahead_of_the_consumer_but_only_so_far():
    source, fifth_done = count(), threading.Event()
    results = map_ahead(lambda item: fifth_done.set() if item == 5 else item, source, workers=2, ahead=8)
    assert list(islice(results, 1)) == [0]
    assert fifth_done.wait(30)
    assert next(source) == 9
    results.close()


def test_a_run_that_lost_most_images_or_a_class_is_refused():
    images = numbered(6, bad={2, 3, 4, 5})
    require_readable(images, [0, 1, 2])
    with pytest.raises(UnshiftError, match=r"Most images .* 4 of 6.*Cannot read 2"):
        require_readable(images, [0, 1])
    names = ["cat"] * 5 + ["dog"]
    for labelled in (with_labels(images, names), with_label_sets(images, [[name] for name in names])):
        require_readable(labelled, [0, 1, 5])
        with pytest.raises(UnshiftError, match=r"class 'dog'.*Cannot read 5"):
            require_readable(labelled, range(5))
