from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import unshift
from tests.data.pictures import picture
from unshift.corruptions import SUITES, image_rng, suite_for

PARTS = [(suite.name, *part) for suite in SUITES.values() for part in suite.parts]
STRONGEST = [part for part in PARTS if part[2] in (5, None)]


def corrupt(image, suite, name, severity, seed=0):
    return unshift.corrupt(image, name, severity, suite=suite, rng=image_rng(seed, name, severity, 0))


def photo(height=40, width=48):
    return np.asarray(picture(0, height, width))


def test_the_suites_are_the_published_ones():
    for suite in (SUITES["imagenet"], SUITES["cifar10"]):
        assert len(suite.test) == 15
        assert set(suite.names) - set(suite.test) == {"speckle_noise", "gaussian_blur", "spatter", "saturate"}
    assert (len(SUITES["mnist"].test), SUITES["mnist"].tuning) == (15, ())
    assert len(PARTS) == 2 * 19 * 5 + 15


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "shape", [(16, 16, 3), (28, 28), (28, 28, 1), (33, 97, 3), (1, 1), (1, 1, 3), (1, 300, 3), (300, 1, 1), (2, 3, 3)]
)
def test_every_corruption_keeps_the_shape_and_leaves_its_input_alone(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    before = image.copy()
    for part in PARTS:
        result = corrupt(image, *part)
        assert (result.shape, result.dtype) == (shape, np.uint8), part
        assert not np.shares_memory(result, image)
        assert np.array_equal(image, before), part


def test_a_large_image_is_corrupted_to_its_far_corner():
    image = np.tile(photo(), (15, 19, 1))[:600, :900] // 2 + 50
    for part in STRONGEST:
        result = corrupt(image, *part)
        assert result.shape == (600, 900, 3), part
        corner = np.s_[:, :] if part[1] in ("zigzag", "dotted_line") else np.s_[-80:, -80:]
        assert not np.array_equal(result[corner], image[corner]), part


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0, 131, 255])
def test_a_blank_image_runs_and_resampling_leaves_it_blank(value):
    blank = np.full((20, 20, 3), value, dtype=np.uint8)
    for part in PARTS:
        result = corrupt(blank, *part)
        if part[1] in ("gaussian_blur", "glass_blur", "motion_blur", "zoom_blur", "elastic_transform", "contrast"):
            assert np.array_equal(result, blank), part


def test_the_same_seed_gives_the_same_bytes_in_any_order_and_from_threads():
    image = photo()
    in_order = {part: corrupt(image, *part).tobytes() for part in PARTS}
    with ThreadPoolExecutor(4) as pool:
        backwards = pool.map(lambda part: (part, corrupt(image, *part).tobytes()), reversed(PARTS))
        assert dict(backwards) == in_order


def test_another_seed_changes_the_random_corruptions_alone():
    fixed = {"defocus_blur", "gaussian_blur", "zoom_blur", "brightness", "contrast", "saturate", "pixelate"}
    fixed |= {"jpeg_compression", "scale", "stripe", "canny_edges"}
    for part in STRONGEST:
        results = {corrupt(photo(), *part, seed=seed).tobytes() for seed in range(6)}
        assert (len(results) == 1) == (part[1] in fixed), part


def test_each_image_corruption_and_severity_has_its_own_generator():
    keys = [(0, "fog", 1, 0), (1, "fog", 1, 0), (0, "snow", 1, 0), (0, "fog", 2, 0), (0, "fog", 1, "caf\udce9.png")]
    assert len({image_rng(*key).random() for key in keys}) == len(keys)
    assert image_rng(0, "fog", 1, np.int64(7)).random() == image_rng(0, "fog", 1, 7).random()


def test_the_memory_layout_does_not_matter():
    image = photo()
    for view in (np.asfortranarray(image), image[::-1, :, ::-1].copy()[::-1, :, ::-1]):
        for part in STRONGEST:
            assert np.array_equal(corrupt(view, *part), corrupt(image, *part)), part


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "gausian_noise"}, "did you mean 'gaussian_noise'"),
        ({"name": "zigzag"}, "has no zigzag; it is in mnist"),
        ({"suite": "cifar"}, "did you mean 'cifar10'"),
        ({"severity": 0}, "severities 1 to 5"),
        ({"severity": 6}, "severities 1 to 5"),
        ({"severity": None}, "severities 1 to 5"),
        ({"suite": "mnist"}, "no severities"),
        ({"rng": 0}, "default_rng"),
        ({"image": picture()}, "np.asarray"),
        ({"image": np.zeros((8, 8, 3))}, "uint8"),
        ({"image": np.zeros((3, 8, 8), np.uint8)}, r"not \(3, 8, 8\)"),
        ({"image": np.zeros((8, 8, 4), np.uint8)}, r"not \(8, 8, 4\)"),
        ({"image": np.zeros((0, 8), np.uint8)}, r"not \(0, 8\)"),
        ({"image": np.zeros((1, 32_001), np.uint8)}, "32,000 a side"),
        ({"image": np.broadcast_to(np.uint8(0), (8000, 8000))}, "50,000,000 pixels"),
    ],
)
def test_bad_arguments_are_named(change, message):
    good = {"image": photo(), "name": "fog", "severity": 3, "suite": "imagenet", "rng": np.random.default_rng(0)}
    with pytest.raises(unshift.UnshiftError, match=message):
        unshift.corrupt(**good | change)


def test_the_suite_follows_the_image():
    shapes = [(28, 28, 1), (16, 16, 1), (32, 32, 3), (64, 64, 1), (224, 224, 3), (224, 224, 1)]
    assert [suite_for(*shape) for shape in shapes] == ["mnist", "mnist", "cifar10", "cifar10", "imagenet", "imagenet"]
