import numpy as np
import pytest
import tifffile

from tests.data.pictures import deepened, picture, save_deep, save_pictures
from unshift import UnshiftError
from unshift.data.loading import load_pixels
from unshift.data.preprocessing import Preprocessing
from unshift.data.sources import open_images


def loaded(images, channels=3, size=(40, 48), **fields):
    preprocessing = Preprocessing(size=size, mean=(0,) * channels, std=(1,) * channels, **fields)
    images = open_images(images)
    batches = load_pixels(images, preprocessing, 4, on_skip=lambda _, error: pytest.fail(f"Skipped: {error}"))
    return np.concatenate([pixels for pixels, _ in batches])


def save_all(folder, whites):
    for seed, white in enumerate(whites):
        save_deep(folder / f"{seed:02}.png", deepened(picture(seed), white))
    return folder


@pytest.mark.parametrize(("white", "bits"), [(255, 8), (1023, 10), (4095, 12), (16383, 14)])
def test_a_folder_far_under_the_full_range_ends_the_run_with_the_flag(white, bits, tmp_path):
    with pytest.raises(UnshiftError, match=f"--pixel-max .*: {white} for {bits}-bit data"):
        loaded(save_all(tmp_path, [white] * 3))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "deepen",
    [deepened, lambda image: np.asarray(image, np.int64) * 4095 // 255, lambda image: np.asarray(image, np.int64) << 4],
)
def test_twelve_bit_copies_give_exactly_the_eight_bit_input(deepen, channels, tmp_path):
    plain = save_pictures(tmp_path / "plain", ["0.png", "1.png"])
    for seed in range(2):
        save_deep(tmp_path / f"deep/{seed}.png", deepen(picture(seed)))
    fields = {"channels": channels, "size": (16, 16), "short_side": 19, "interpolation": "bicubic", "pixel_max": 4095}
    np.testing.assert_array_equal(loaded(tmp_path / "deep", **fields), loaded(plain, **fields))


@pytest.mark.parametrize("channels", [1, 3])
def test_differences_under_one_level_survive_resizing(channels, tmp_path):
    ramp = np.broadcast_to(np.arange(2000, 2008).repeat(6)[None, :, None], (40, 48, 3))
    pixels = loaded(save_deep(tmp_path / "a.png", ramp), channels, (8, 8), pixel_max=4095)
    np.testing.assert_allclose(pixels[0, 0, :, 0] * 4095 / 255, np.arange(2000, 2008), atol=0.2)


@pytest.mark.parametrize(("dim", "count"), [(4095, 9), (4095, 1), (255, 5), (1023, 2), (16383, 9), (16383, 3)])
def test_a_folder_that_mixes_ranges_stops_and_names_a_file_of_each(dim, count, tmp_path):
    save_all(tmp_path, [dim] * count + [65535] * (10 - count))
    for pixel_max in (None, dim):
        with pytest.raises(UnshiftError, match=rf"mix ranges.*/0[0-{count - 1}]\.png reaches.*/0[{count}-9]\.png"):
            loaded(tmp_path, pixel_max=pixel_max)


@pytest.mark.parametrize(("odd", "usual", "pixel_max"), [(4095, 65535, None), (65535, 4095, 4095)])
def test_one_file_of_another_range_is_found_outside_the_sample(odd, usual, pixel_max, tmp_path, monkeypatch):
    monkeypatch.setattr("unshift.data.image_files._RANGE_SAMPLE", 2)
    save_all(tmp_path, [usual] * 7 + [odd])
    assert 7 not in open_images(tmp_path).sample(2)
    with pytest.raises(UnshiftError, match=r"mix ranges.*07\.png"):
        loaded(tmp_path, pixel_max=pixel_max)


def test_floats_up_to_one_among_floats_up_to_255_do_not_read_black(tmp_path):
    for seed, white in enumerate([1, 255, 255]):
        tifffile.imwrite(tmp_path / f"{seed}.tif", np.float32(picture(seed)) * white / 255, photometric="rgb")
    with pytest.raises(UnshiftError, match=r"mix ranges.*0\.tif"):
        loaded(tmp_path, pixel_max=255)


@pytest.mark.parametrize(
    ("whites", "pixel_max"),
    [([3000] * 9 + [65535], 65535), ([0, 12_000, 65535], None), (range(3000, 65535, 3000), None)],
    ids=["as the user says", "a black and a dim frame", "every exposure"],
)
def test_dark_images_among_bright_ones_are_dark(whites, pixel_max, tmp_path):
    expected = [np.asarray(picture(seed)) * (white / 65535) for seed, white in enumerate(whites)]
    np.testing.assert_allclose(loaded(save_all(tmp_path, whites), pixel_max=pixel_max), expected, atol=0.01)
    np.testing.assert_allclose(
        loaded(open_images(tmp_path).subset([1]), pixel_max=pixel_max)[0], expected[1], atol=0.01
    )


def test_hot_pixels_do_not_make_a_folder_sixteen_bit(tmp_path):
    for seed in range(3):
        values = deepened(picture(seed))
        values[0, 0] = 65535
        save_deep(tmp_path / f"{seed}.png", values)
    with pytest.raises(UnshiftError, match="4095 for 12-bit"):
        loaded(tmp_path)


def test_a_stored_maximum_leaves_files_of_known_range_alone(tmp_path):
    save_pictures(tmp_path, ["0.png"])
    tifffile.imwrite(tmp_path / "1.tif", deepened(picture(), 1023), ome=True, metadata={"SignificantBits": 10})
    tifffile.imwrite(tmp_path / "2.tif", np.asarray(picture(), np.float32) / 255, photometric="rgb")
    save_deep(tmp_path / "3.png", deepened(picture(), 65535), significant_bits=10)
    np.testing.assert_array_equal(loaded(tmp_path, pixel_max=4095), [picture()] * 4)


def test_a_stored_maximum_that_the_folder_exceeds_is_refused_from_the_first_file(tmp_path):
    images = open_images(save_all(tmp_path, [3000, 12_000, 16383])).subset([0])
    with pytest.raises(UnshiftError, match=r"past the pixel maximum of 4095.*--pixel-max .*16383 for 14-bit"):
        loaded(images, pixel_max=4095)


@pytest.mark.parametrize("tag", [281, 341], ids=["MaxSampleValue", "SMaxSampleValue"])
@pytest.mark.parametrize("claim", [4095, 16383, 65535])
def test_a_tiffs_statistics_are_no_range(tag, claim, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", deepened(picture()), extratags=[(tag, "H", 1, claim)])
    with pytest.raises(UnshiftError, match="--pixel-max"):
        loaded(tmp_path)
    np.testing.assert_array_equal(loaded(tmp_path, pixel_max=4095)[0], picture())


def test_significant_bits_that_could_be_a_dark_picture_follow_the_folder(tmp_path):
    save_deep(tmp_path / "a.png", np.asarray(picture(), np.uint16) * 16, significant_bits=12)
    np.testing.assert_allclose(loaded(tmp_path)[0], picture(), atol=1)
    save_deep(tmp_path / "b.png", np.asarray(picture(), np.uint16) * 256, significant_bits=12)
    np.testing.assert_allclose(loaded(tmp_path)[0], np.asarray(picture()) / 16, atol=0.1)


def test_floats_past_one_need_their_range(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.asarray(picture(), np.float32), photometric="rgb")
    with pytest.raises(UnshiftError, match="255 for 8-bit"):
        loaded(tmp_path)
    np.testing.assert_array_equal(loaded(tmp_path, pixel_max=255)[0], picture())


def test_a_black_image_needs_no_range(tmp_path):
    assert not loaded(save_deep(tmp_path / "a.png", np.zeros((40, 48)))).any()
