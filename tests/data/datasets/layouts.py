"""Small data sets, written in each published layout."""

import bz2
import gzip
import struct

import h5py
import numpy as np
from scipy.io import savemat


def digits(shape, count=10):
    return np.random.default_rng(0).integers(0, 256, (count, *shape), dtype=np.uint8), np.arange(count)[::-1] % 10


def all_of(images):
    return np.stack([images.read(index) for index in range(len(images))])


def write(path, content):
    """Compressed as the suffix says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pack = {".gz": lambda plain: gzip.compress(plain, mtime=0), ".bz2": bz2.compress}.get(path.suffix, bytes)
    path.write_bytes(pack(content))


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def mnist(root, images, labels, name="t10k-{}-idx{}-ubyte"):
    write(root / name.format("images", 3), idx(images[..., 0]))
    write(root / name.format("labels", 1), idx(labels))


def usps_libsvm(root, images, labels, name="usps.t.bz2"):
    lines = [
        f"{label + 1} " + "".join(f"{at}:{value:.6f} " for at, value in enumerate(image.ravel() / 127.5 - 1, 1)) + "\n"
        for image, label in zip(images, labels, strict=True)
    ]
    write(root / name, "".join(lines).encode())


def usps_text(root, images, labels, name="zip.test.gz", end="\n"):
    lines = [
        f"{label:.4f} " + "".join(f"{value:.4f} " for value in image.ravel() / 127.5 - 1) + end
        for image, label in zip(images, labels, strict=True)
    ]
    write(root / name, "".join(lines).encode())


def usps_hdf5(root, images, labels):
    with h5py.File(root / "usps.h5", "w") as file:
        file["test/data"], file["test/target"] = images.reshape(-1, 256).astype(np.float32) / 255, labels


def svhn(root, images, labels, compress=True, label_type=np.uint8):
    arrays = {"X": images.transpose(1, 2, 3, 0), "y": np.where(labels == 0, 10, labels)[:, None].astype(label_type)}
    savemat(root / "test_32x32.mat", {"note": "text"} | arrays, do_compression=compress)


def cifar10(root, images, labels, name="test_batch.bin"):
    planes = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
    write(root / name, np.column_stack([labels, planes]).astype(np.uint8).tobytes())


def mnist_c(root, images, labels, names=("identity", "fog", "zigzag")):
    for name in names:
        (root / name).mkdir(parents=True)
        np.save(root / name / "test_images.npy", images if name == "identity" else 255 - images)
        np.save(root / name / "test_labels.npy", labels)


def cifar10_c(root, images, labels):
    root.mkdir(exist_ok=True)
    np.save(root / "fog.npy", images)
    np.save(root / "labels.npy", labels.astype(np.uint8))


def sample(root, images, labels, **columns):
    columns = {"corruption": np.resize(["zigzag", "fog"], len(images))} | columns
    np.savez(root / "sample.npz", images=images, labels=labels, **columns)
    return root / "sample.npz"
