import threading
from dataclasses import replace
from itertools import count, islice
from unittest import mock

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


def test_a_gpu_gets_bytes_from_pinned_memory_and_is_not_waited_for(monkeypatch):
    copies = []

    def pinned(values):
        def send(device, **options):
            copies.append((values.dtype, device.type, options))
            return values

        return mock.Mock(to=send)

    monkeypatch.setattr(torch.Tensor, "pin_memory", pinned)
    (batch,) = load_batches(numbered(3), UNSCALED, 3, device=torch.device("cuda"))
    assert copies == [(torch.uint8, "cuda", {"non_blocking": True})]
    assert batch.inputs.mean((1, 2, 3)).round().tolist() == [0, 1, 2]


@pytest.mark.parametrize(("sizes", "most_opened"), [(10**6, 110), (1000, 700), (1, 5000)])
def test_a_sample_of_a_large_folder_goes_by_content_and_opens_few_files(sizes, most_opened):
    rng = np.random.default_rng(0)
    keys, lengths = rng.integers(2**63, size=5000).tolist(), rng.integers(sizes, size=5000)
    key = mock.Mock(side_effect=keys.__getitem__)
    images = replace(numbered(5000), content_key=key, file_size=lengths.__getitem__)
    chosen = images.sample(100)
    assert len(set(chosen)) == 100 <= key.call_count <= most_opened
    renamed = rng.permutation(5000)
    assert renamed[images.subset(renamed).sample(100)].tolist() == chosen.tolist()
    assert lengths[chosen[:30]].mean() == pytest.approx(lengths.mean(), rel=0.3)  # and not the 30 smallest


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
