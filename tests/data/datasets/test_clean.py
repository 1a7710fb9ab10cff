import gzip
import hashlib
import pickle
import struct
from functools import partial

import h5py
import numpy as np
import pytest
from scipy.io import loadmat, savemat
from torchvision.datasets import CIFAR10

from tests.data.datasets import layouts
from tests.data.datasets.layouts import all_of, digits
from unshift import UnshiftError
from unshift.data.datasets import DATASETS, matlab, open_dataset, usps

SHAPES = {"mnist": (28, 28, 1), "usps": (16, 16, 1), "svhn": (32, 32, 3), "cifar10": (32, 32, 3)}


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("mnist", layouts.mnist),
        ("mnist", partial(layouts.mnist, name="t10k-{}-idx{}-ubyte.gz")),
        ("mnist", partial(layouts.mnist, name="t10k-{}.idx{}-ubyte")),
        ("mnist", partial(layouts.mnist, name="MNIST/raw/t10k-{}-idx{}-ubyte")),
        ("usps", layouts.usps_hdf5),
        ("usps", layouts.usps_libsvm),
        ("usps", partial(layouts.usps_libsvm, name="usps.t")),
        ("usps", layouts.usps_text),
        ("usps", partial(layouts.usps_text, name="zip.test", end="\r\n")),
        ("svhn", layouts.svhn),
        ("svhn", partial(layouts.svhn, compress=False, label_type=float)),
        ("cifar10", layouts.cifar10),
        ("cifar10", partial(layouts.cifar10, name="cifar-10-batches-bin/test_batch.bin")),
    ],
)
def test_every_layout_gives_the_same_pixels_and_labels(tmp_path, name, write):
    images, labels = digits(SHAPES[name])
    write(tmp_path, images, labels)
    opened = open_dataset(name, tmp_path, split="test")
    assert np.array_equal(all_of(opened), images)
    assert np.array_equal(opened.labels, labels)
    assert opened.classes[3] == ("cat" if name == "cifar10" else "3")
    assert opened.read(0).flags.writeable


def test_a_download_that_the_browser_unpacked_but_did_not_rename(tmp_path):
    images, labels = digits(SHAPES["mnist"])
    layouts.mnist(tmp_path, images, labels)
    for file in list(tmp_path.iterdir()):
        file.rename(f"{file}.gz")
    assert np.array_equal(all_of(open_dataset("mnist", tmp_path, split="test")), images)


def test_cifar_training_batches_are_joined_in_order(tmp_path):
    images, labels = digits(SHAPES["cifar10"])
    for number, rows in ((2, slice(3, 4)), (1, slice(3)), (3, slice(4, None))):
        layouts.cifar10(tmp_path, images[rows], labels[rows], f"data_batch_{number}.bin")
    opened = open_dataset("cifar10", tmp_path, split="train")
    assert np.array_equal(all_of(opened), images)
    assert np.array_equal(opened.labels, labels)


def test_cifar_pickles_open_only_with_the_official_checksums(tmp_path, monkeypatch):
    images, labels = digits(SHAPES["cifar10"])
    batch = pickle.dumps({"data": images.transpose(0, 3, 1, 2).reshape(10, -1), "labels": labels.tolist(), "names": []})
    layouts.write(tmp_path / "cifar-10-batches-py/test_batch", batch)
    monkeypatch.setattr(CIFAR10, "train_list", [])
    with monkeypatch.context() as watched:
        watched.setattr(pickle, "load", lambda *_, **__: pytest.fail("an unknown pickle was opened"))
        with pytest.raises(UnshiftError, match="not the official ones"):
            open_dataset("cifar10", tmp_path, split="test")

    md5 = hashlib.md5(batch).hexdigest()
    monkeypatch.setattr(CIFAR10, "test_list", [["test_batch", md5]])
    monkeypatch.setattr(CIFAR10, "meta", {"filename": "test_batch", "key": "names", "md5": md5})
    for root in (tmp_path, tmp_path / "cifar-10-batches-py"):
        assert np.array_equal(all_of(open_dataset("cifar10", root, split="test")), images)


@pytest.mark.parametrize("name", DATASETS)
def test_a_missing_set_says_what_to_put_where(tmp_path, name):
    with pytest.raises(UnshiftError, match=f"no {name} train set in .*absent: put .* there, or pass --download"):
        open_dataset(name, tmp_path / "absent", split="train")
    assert not (tmp_path / "absent").exists()


def test_wrong_names_are_refused(tmp_path):
    with pytest.raises(UnshiftError, match="did you mean 'cifar10'"):
        open_dataset("cifar-10", tmp_path, split="test")
    with pytest.raises(UnshiftError, match="choose from train, test"):
        open_dataset("mnist", tmp_path, split="val")
    with pytest.raises(UnshiftError, match="give the folder"):
        open_dataset("usps", __file__, split="test")


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        ("mnist", "t10k-images-idx3-ubyte", b"<html>Forbidden</html>", "idx header"),
        ("mnist", "t10k-images-idx3-ubyte", struct.pack(">4I", 0x803, 2**32 - 1, 28, 28), "promises .* but 0 follow"),
        ("mnist", "t10k-images-idx3-ubyte", struct.pack(">4I", 0x803, 0, 28, 28), "no images"),
        ("mnist", "t10k-labels-idx1-ubyte", layouts.idx(np.zeros(9)), "there are 10 images"),
        ("mnist", "t10k-labels-idx1-ubyte", layouts.idx(np.full(10, 10)), "from 0 to 9"),
        ("cifar10", "test_batch.bin", bytes(3073 + 100), "whole records"),
        ("cifar10", "test_batch.bin", b"", "whole records"),
        ("usps", "zip.test", b"", "empty"),
        ("usps", "zip.test", b"3" + b" 255" * 256, "between -1 and 1"),
        ("usps", "zip.test", b"3" + b" nan" * 256, "between -1 and 1"),
        ("usps", "zip.test", b"3 0 0", "not 256 for each image"),
        ("usps", "usps.t", b"0 1:0.5\n", "from 1 to 10"),
        ("usps", "usps.t", b"1 1:0.5 2:0.", "cut short"),
        ("usps", "usps.t", b"1 2000000000:0.5\n", "usps.t as USPS"),
        ("usps", "usps.t", b"1\n" * 300_000, "limit of 512 MiB"),
        ("usps", "usps.h5", b"<html>Forbidden</html>", "usps.h5 as USPS"),
        ("svhn", "test_32x32.mat", b"<html>Forbidden</html>" * 10, "test_32x32.mat as SVHN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_named_with_its_fault(tmp_path, name, file, content, message):
    layouts.mnist(tmp_path, *digits(SHAPES["mnist"]))
    layouts.write(tmp_path / file, content)
    with pytest.raises(UnshiftError, match=message) as raised:
        open_dataset(name, tmp_path, split="test")
    assert file in str(raised.value)


def test_a_compressed_file_is_unpacked_only_up_to_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(usps, "MAX_TEXT_BYTES", 2**20)
    (tmp_path / "zip.test.gz").write_bytes(gzip.compress(bytes(2**20)) * 4000)
    with pytest.raises(UnshiftError, match="limit of 1 MiB"):
        open_dataset("usps", tmp_path, split="test")


def test_arrays_are_refused_by_the_size_that_they_claim(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "usps.h5", "w") as file:
        file.create_dataset("test/data", (10**10, 256), "f4", chunks=(1, 256))
        file["test/target"] = [1]
    with pytest.raises(UnshiftError, match="limit of 512 MiB"):
        open_dataset("usps", tmp_path, split="test")

    monkeypatch.setattr(matlab, "MAX_ARRAY_BYTES", 2**20)
    savemat(
        tmp_path / "test_32x32.mat",
        {"X": np.zeros((32, 32, 3, 400), np.uint8), "y": np.ones((400, 1))},
        do_compression=True,
    )
    with pytest.raises(UnshiftError, match="limit of 1 MiB"):
        open_dataset("svhn", tmp_path, split="test")


def test_the_real_sets(real_data):
    counts = np.bincount(open_dataset("usps", real_data / "usps", split="test").labels)
    assert counts.tolist() == [359, 264, 198, 166, 200, 160, 170, 147, 166, 177]
    assert open_dataset("mnist", real_data / "mnist", split="test").labels[:5].tolist() == [7, 2, 1, 0, 4]
    assert set(np.bincount(open_dataset("cifar10", real_data / "cifar10-subset", split="test").labels)) == {1000}
    svhn = open_dataset("svhn", real_data / "svhn-subset", split="test")
    by_scipy = loadmat(real_data / "svhn-subset/test_32x32.mat")
    assert np.array_equal(all_of(svhn), by_scipy["X"].transpose(3, 0, 1, 2))
    assert np.array_equal(svhn.labels, by_scipy["y"].ravel() % 10)
