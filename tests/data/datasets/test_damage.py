"""Any damage to a file gives valid images or one sentence, in bounded memory."""

import shutil
import tracemalloc
from contextlib import suppress
from functools import partial

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.data.datasets import layouts
from tests.data.datasets.test_corrupted import STORED
from tests.data.pictures import save_pictures
from unshift import UnshiftError
from unshift.data.datasets import open_corrupted, open_dataset


def clean(name):
    return lambda root: [open_dataset(name, root, split="test")]


def corrupted(name=""):
    return lambda root: list(open_corrupted(root / name).parts.values())


def generated(root, images, labels):
    save_pictures(root, ["fog/3/a/1.png"])
    shutil.copy(STORED, root / "unshift-corruptions.json")


FORMATS = {
    "idx": (layouts.mnist, (28, 28, 1), clean("mnist")),
    "idx-gzip": (partial(layouts.mnist, name="t10k-{}-idx{}-ubyte.gz"), (28, 28, 1), clean("mnist")),
    "libsvm": (partial(layouts.usps_libsvm, name="usps.t"), (16, 16, 1), clean("usps")),
    "libsvm-bzip2": (layouts.usps_libsvm, (16, 16, 1), clean("usps")),
    "text": (partial(layouts.usps_text, name="zip.test"), (16, 16, 1), clean("usps")),
    "matlab": (partial(layouts.svhn, compress=False), (32, 32, 3), clean("svhn")),
    "matlab-zlib": (layouts.svhn, (32, 32, 3), clean("svhn")),
    "records": (layouts.cifar10, (32, 32, 3), clean("cifar10")),
    "mnist-c": (partial(layouts.mnist_c, names=["fog"]), (28, 28, 1), corrupted()),
    "cifar10-c": (layouts.cifar10_c, (32, 32, 3), corrupted()),
    "npz": (layouts.sample, (28, 28, 1), corrupted("sample.npz")),
    "generated": (generated, (40, 48, 3), corrupted()),
}


@st.composite
def damaged(draw, content):
    """Cut, overwritten or spliced, most often near the ends, where the headers are."""
    size = len(content)
    at = draw(st.integers(0, min(size, 260)) | st.integers(max(size - 200, 0), size) | st.integers(0, size))
    junk = draw(st.binary(min_size=1, max_size=4) | st.sampled_from([b"\xff" * 4, b"9" * 12, b"-", b"\n", b"0"]))
    head, tail = content[:at], content[at:]
    return draw(st.sampled_from([head, head + junk + tail, head + junk + tail[len(junk) :], head + tail[len(junk) :]]))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")  # NumPy parses headers as Python
@pytest.mark.parametrize("kind", FORMATS)
def test_damage_gives_valid_images_or_one_sentence(tmp_path, kind):
    write, shape, open_parts = FORMATS[kind]
    write(tmp_path, *layouts.digits(shape, 5))
    assert open_parts(tmp_path)
    whole = {
        file: file.read_bytes() for file in sorted(tmp_path.rglob("*")) if file.is_file() and file.suffix != ".png"
    }
    refusals = []

    @settings(max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.data())
    def check(data):
        file = list(whole)[data.draw(st.integers(0, len(whole) - 1))]
        file.write_bytes(data.draw(damaged(whole[file])))
        tracemalloc.start()
        try:
            for images in open_parts(tmp_path):
                assert layouts.all_of(images).shape == (len(images.labels), *shape)
                assert set(images.labels) <= set(range(len(images.classes)))
        except UnshiftError as error:
            refusals.append(str(error))
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            file.write_bytes(whole[file])
        assert peak < 16 * 2**20

    check()
    assert len(refusals) > 15
    assert all(str(tmp_path) in refusal and "\n" not in refusal for refusal in refusals)


def test_every_damaged_byte_of_a_matlab_variables_header_is_survived(tmp_path):
    images, labels = layouts.digits((32, 32, 3))
    layouts.svhn(tmp_path, images, labels, compress=False)
    file = tmp_path / "test_32x32.mat"
    whole = file.read_bytes()
    for at in range(124, whole.index(images[0, :, 0, 0].tobytes())):
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 0x5B]) + whole[at + 1 :])
        with suppress(UnshiftError):
            assert (layouts.all_of(open_dataset("svhn", tmp_path, split="test")) == images).all()


def test_an_hdf5_file_that_is_cut_short(tmp_path):
    layouts.usps_hdf5(tmp_path, *layouts.digits((16, 16, 1)))
    whole = (tmp_path / "usps.h5").read_bytes()
    for length in (0, 100, len(whole) // 2, len(whole) - 20):
        (tmp_path / "usps.h5").write_bytes(whole[:length])
        with pytest.raises(UnshiftError, match=r"usps\.h5"):
            open_dataset("usps", tmp_path, split="test")
