import hashlib
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from torchvision.datasets import CIFAR10, MNIST, SVHN, USPS

from tests.data.datasets import layouts
from tests.data.datasets.layouts import all_of, digits
from unshift import UnshiftError
from unshift.data.datasets import corrupted, open_benchmark, open_dataset


class Mirror(BaseHTTPRequestHandler):
    """Serves /BEHAVIOUR/FILE from the server's folder."""

    def do_GET(self):
        _, behaviour, name = self.path.split("/")
        self.server.asked.append(name)
        content = (self.server.folder / name).read_bytes()
        half = content[: len(content) // 2]
        body = {"good": content, "403": b"", "page": b"<html>Sign in</html>", "half": half, "cut": half}[behaviour]
        self.send_response(403 if behaviour == "403" else 200)
        self.send_header("Content-Length", len(content if behaviour == "cut" else body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.folder, server.asked, server.url = tmp_path / "served", [], f"http://127.0.0.1:{server.server_port}"
        server.folder.mkdir()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def publish(server, monkeypatch):
    """Serve a small form of a set, point its address and checksum at it, and return the function that opens it."""

    def digest(file, algorithm="md5"):
        return hashlib.new(algorithm, file.read_bytes()).hexdigest()

    def publish(name, *behaviours):
        mirrors = [f"{server.url}/{behaviour}/" for behaviour in behaviours]
        if name in corrupted.DOWNLOADS:
            real = corrupted.DOWNLOADS[name]
            write, shape = (layouts.mnist_c, (28, 28, 1)) if name == "mnist-c" else (layouts.cifar10_c, (32, 32, 3))
            if not (server.folder / real.unpacks_to).exists():
                write(server.folder / real.unpacks_to, *digits(shape))
            stem, kind = real.file_name.split(".")
            archive = Path(shutil.make_archive(server.folder / stem, kind, server.folder, real.unpacks_to))
            local = replace(real, urls=[mirrors[0] + archive.name], checksum=f"sha256:{digest(archive, 'sha256')}")
            monkeypatch.setitem(corrupted.DOWNLOADS, name, local)
            return lambda root: next(iter(open_benchmark(name, root, download=True).parts.values()))
        if name == "mnist":
            layouts.mnist(server.folder, *digits((28, 28, 1)), name="t10k-{}-idx{}-ubyte.gz")
            monkeypatch.setattr(MNIST, "mirrors", mirrors)
            monkeypatch.setattr(MNIST, "resources", [(file.name, digest(file)) for file in server.folder.iterdir()])
        elif name == "cifar10":
            layouts.write(server.folder / CIFAR10.base_folder / "test_batch", b"not the official pickle")
            archive = Path(shutil.make_archive(server.folder / "cifar", "gztar", server.folder, CIFAR10.base_folder))
            monkeypatch.setattr(CIFAR10, "url", mirrors[0] + archive.name)
            monkeypatch.setattr(CIFAR10, "tgz_md5", digest(archive))
        else:
            table, write, shape = {
                "usps": (USPS.split_list, layouts.usps_libsvm, (16, 16, 1)),
                "svhn": (SVHN.split_list, layouts.svhn, (32, 32, 3)),
            }[name]
            write(server.folder, *digits(shape))
            file = server.folder / table["test"][1]
            monkeypatch.setitem(table, "test", [mirrors[0] + file.name, file.name, digest(file)])
        return lambda root: open_dataset(name, root, split="test", download=True)

    return publish


@pytest.mark.parametrize("name", ["mnist", "usps", "svhn", "mnist-c", "cifar10-c"])
def test_a_set_is_downloaded_once_and_in_silence(tmp_path, server, publish, capfd, name):
    open_set = publish(name, "good")
    first = open_set(tmp_path / "new" / "data")
    asked = list(server.asked)
    assert first.labels[:2].tolist() == [9, 8]
    assert np.array_equal(all_of(open_set(tmp_path / "new" / "data")), all_of(first))
    assert asked
    assert server.asked == asked
    assert not list(tmp_path.rglob("*.partial"))
    assert capfd.readouterr() == ("", "")


def test_downloaded_cifar_pickles_are_still_checked_one_by_one(tmp_path, publish):
    with pytest.raises(UnshiftError, match="not the official ones"):
        publish("cifar10", "good")(tmp_path / "data")
    assert (tmp_path / "data/cifar-10-batches-py/test_batch").is_file()


@pytest.mark.parametrize("name", ["mnist", "usps", "svhn", "cifar10", "mnist-c", "cifar10-c"])
@pytest.mark.parametrize(
    ("behaviour", "message"),
    [
        ("403", "answered 403 Forbidden"),
        ("page", "fails the checksum"),
        ("half", "checksum"),
        ("cut", "closed"),
    ],
)
def test_a_bad_download_is_explained_and_leaves_nothing(tmp_path, publish, name, behaviour, message):
    with pytest.raises(UnshiftError, match=f"Cannot download .*{message}.*fetch it yourself"):
        publish(name, behaviour)(tmp_path / "data")
    assert list((tmp_path / "data").iterdir()) == []


def test_a_second_try_works_after_a_failure(tmp_path, publish):
    with pytest.raises(UnshiftError):
        publish("mnist-c", "cut")(tmp_path / "data")
    assert len(publish("mnist-c", "good")(tmp_path / "data")) == 10


def test_the_next_mirror_is_tried(tmp_path, publish):
    assert len(publish("mnist", "403", "page", "good")(tmp_path / "data")) == 10


def test_a_damaged_local_file_is_reported_and_not_replaced(tmp_path, server, publish):
    layouts.write(mine := tmp_path / "data/test_32x32.mat", b"mine")
    with pytest.raises(UnshiftError, match="Cannot read"):
        publish("svhn", "good")(mine.parent)
    assert (mine.read_bytes(), server.asked) == (b"mine", [])
