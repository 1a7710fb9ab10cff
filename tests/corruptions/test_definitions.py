"""The fast forms against slower, independent statements of the same thing, and against the published statistics."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import color

from benchmarks.corruptions import clean_images, published, statistics
from tests.corruptions.test_apply import corrupt, photo
from unshift.corruptions import SUITES, blur, geometry, pictures, textures


@pytest.mark.parametrize("suite", SUITES)
def test_the_statistics_agree_with_the_published_generators(real_data, suite):
    clean = clean_images(real_data, suite)
    expected = published(real_data)
    for place, name in enumerate(SUITES[suite].names):
        severity = None if suite == "mnist" else 1 + place % 5  # the benchmark runs all five
        ours = statistics(clean, suite, name, severity, seed=0)
        assert ours == pytest.approx(expected[suite, name, severity], rel=0.2 if name == "frost" else 0.1), name


@pytest.mark.parametrize("sigma", [0.4, 2.44, 170.8])
def test_smoothing_in_the_cosine_basis_is_a_reflected_gaussian_blur(sigma):
    planes = np.random.default_rng(0).uniform(-1, 1, (2, 33, 50)).astype(np.float32)
    expected = ndimage.gaussian_filter(planes, (0, sigma, sigma), mode="reflect", truncate=3)
    np.testing.assert_allclose(geometry._smooth_reflected(planes, sigma), expected, atol=1e-5)


def test_zoom_is_an_enlarged_centre_crop():
    plane = pictures.to_picture(photo(32, 32))[..., 0].copy()
    expected = ndimage.zoom(plane[2:29, 2:29], 1.22, order=1)[:32, :32]
    np.testing.assert_allclose(pictures.zoom(plane, 1.22), expected, atol=0.01)


def test_a_trail_is_one_sided_and_keeps_the_light():
    point = np.zeros((21, 21), dtype=np.float32)
    point[10, 10] = 1
    smeared = pictures.trail(point, radius=3, sigma=2, degrees=0)
    weights = np.exp(-(np.arange(7) ** 2) / 8)
    np.testing.assert_allclose(smeared[10, 10:3:-1], weights / weights.sum(), atol=1e-6)
    assert smeared.sum() == pytest.approx(1)


@pytest.mark.parametrize("swap", [False, True])
def test_glass_copies_pixels_in_colour_and_swaps_them_in_digits(swap):
    image = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    moved = pictures.to_pixels(blur.glass_blur(pictures.to_picture(image), np.random.default_rng(0), 0.01, 1, 2, swap))
    assert (moved != image).mean() > 0.3
    assert (len(np.unique(moved)) == 256) == swap


@pytest.mark.parametrize(("name", "channel", "factor", "offset"), [("brightness", 2, 1, 0.4), ("saturate", 1, 5, 0.1)])
def test_colour_changes_are_made_in_hsv(name, channel, factor, offset):
    hsv = color.rgb2hsv(photo())
    hsv[..., channel] = np.clip(hsv[..., channel] * factor + offset, 0, 1)
    np.testing.assert_allclose(corrupt(photo(), "imagenet", name, 4), color.hsv2rgb(hsv) * 255, atol=1.01)


@pytest.mark.parametrize(("suite", "sd"), [("imagenet", 0.08), ("cifar10", 0.04)])
def test_each_suite_uses_its_own_constants(suite, sd):
    noisy = corrupt(np.full((100, 100, 3), 128, dtype=np.uint8), suite, "gaussian_noise", 1)
    assert noisy.std() == pytest.approx(255 * sd, rel=0.02)


def test_impulses_are_half_salt_and_half_pepper():
    noisy = corrupt(np.full((200, 200), 128, dtype=np.uint8), "mnist", "impulse_noise", None)
    assert [(noisy == value).mean() for value in (0, 128, 255)] == pytest.approx([0.085, 0.83, 0.085], abs=0.005)


def test_fog_is_smoother_the_faster_it_decays():
    def roughness(decay):
        cloud = textures.plasma(64, decay, np.random.default_rng(0))
        assert (cloud.shape, cloud.min(), cloud.max()) == ((64, 64), 0, 1)
        return np.abs(np.diff(cloud)).mean()

    assert roughness(1.2) > 1.5 * roughness(3)


def test_mnist_c_strokes_lie_in_their_columns():
    def columns(name):
        return np.flatnonzero(corrupt(np.zeros((28, 28), np.uint8), "mnist", name, None).any(axis=0)).tolist()

    assert columns("stripe") == [*range(7), *range(21, 28)]
    assert columns("dotted_line") == [column for column in range(27) if column % 4 >= 2]
    assert columns("zigzag")[:23] == list(range(2, 25))


def test_translate_moves_three_pixels_on_each_axis():
    point = np.zeros((28, 28), dtype=np.uint8)
    point[14, 14] = 255
    places = {tuple(np.argwhere(corrupt(point, "mnist", "translate", None, seed)).ravel()) for seed in range(30)}
    assert places == {(11, 11), (11, 17), (17, 11), (17, 17)}
