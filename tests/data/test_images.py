import contextlib
import os
import sys
import tempfile
from io import BytesIO
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

from tests.data.pictures import FORMS, GEO_TAGS, deepened, picture, png_claiming, save_deep, with_infrared
from unshift import UnshiftError
from unshift.data.images import read_image

pytestmark = pytest.mark.filterwarnings("ignore:::PIL")

NOT_FOR_PILLOW = ("float-rgb.tif", "float-with-statistics.tif", "12-bit-packed.tif", "12-bit.jpg", "16-bit-palette.tif")


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_plain_picture(name, tmp_path):
    expected = FORMS[name](picture(), tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), np.asarray(expected), strict=True)


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_a_pil_image_gives_what_its_file_gives(name, loaded, tmp_path):
    expected = FORMS[name](picture(), tmp_path / name)
    with contextlib.ExitStack() as stack:
        try:
            image = stack.enter_context(Image.open(tmp_path / name))
        except Image.UnidentifiedImageError:
            assert name in NOT_FOR_PILLOW
            return
        if loaded:
            image.load()
        np.testing.assert_array_equal(read_image(image), expected)


def test_a_pil_image_that_was_changed_is_not_read_from_its_file(tmp_path):
    picture().save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        image.paste("red", (0, 0, 4, 4))
        assert read_image(image)[0, 0].tolist() == [255, 0, 0]


def test_a_deep_upload_keeps_its_depth(tmp_path):
    content = save_deep(tmp_path / "a.png", deepened(picture())).read_bytes()
    np.testing.assert_array_equal(read_image(Image.open(BytesIO(content)), 4095), picture())


@pytest.mark.parametrize(("name", "mode"), [("a.png", "RGB"), ("a.tif", "RGB"), ("a.tif", "CMYK"), ("a.webp", "RGB")])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_turned_as_pillow_turns_it(orientation, name, mode, tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    picture().convert(mode).save(tmp_path / name, exif=exif, lossless=True)
    (tagged := picture()).info["exif"] = exif.tobytes()
    np.testing.assert_array_equal(read_image(tmp_path / name), ImageOps.exif_transpose(tagged))


def test_a_phones_heic_is_read_upright_or_names_the_extra(tmp_path, monkeypatch):
    pytest.importorskip("pillow_heif").register_heif_opener()
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    picture().transpose(Image.Transpose.ROTATE_90).save(
        tmp_path / "a.heic", exif=exif.tobytes(), quality=-1, chroma=444
    )
    assert np.abs(read_image(tmp_path / "a.heic") - np.asarray(picture(), dtype=int)).mean() < 2
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnshiftError, match=r"a\.heic.*'heic' extra"):
        read_image(tmp_path / "a.heic")


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png", "a.webp"])
@pytest.mark.parametrize("count", [2, 50])
def test_a_stack_is_not_taken_for_its_first_image(name, count, tmp_path):
    first, *rest = (picture(seed, 8, 8) for seed in range(count))
    first.save(tmp_path / name, save_all=True, append_images=rest)
    with pytest.raises(UnshiftError, match=f"{name}: it is a stack of {count} "):
        read_image(tmp_path / name)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"imagej": True, "truncate": True}, "stack of 5 planes"),
        ({"volumetric": True, "tile": (16, 16)}, "stack of 5 planes"),
        ({"planarconfig": "separate"}, "5 channels"),
    ],
)
def test_a_stack_in_one_tiff_page_is_named(options, cause, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((5, 16, 16), np.uint8), photometric="minisblack", **options)
    with pytest.raises(UnshiftError, match=cause):
        read_image(tmp_path / "a.tif")


def test_a_tiff_that_is_cut_short_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.asarray(picture()))
    os.truncate(tmp_path / "a.tif", 3000)
    with pytest.raises(UnshiftError, match="cut short"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("tagged", ["assocalpha", "unassalpha", "unspecified"])
@pytest.mark.parametrize("white", [255, 4095])
def test_a_maps_infrared_band_leaves_its_colours_alone(tagged, white, tmp_path):
    values = deepened(with_infrared(picture()), white).astype(np.min_scalar_type(white))
    values[:30, :, 3] = white  # saturated over most of the tile
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", extrasamples=[tagged], extratags=GEO_TAGS)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif", 4095), picture())


def test_a_fourth_band_that_may_not_be_alpha_is_named(tmp_path):
    Image.fromarray(with_infrared(picture())).save(tmp_path / "tile.tif")
    with pytest.raises(UnshiftError, match=r"tile\.tif: its fourth band .*infrared"):
        read_image(tmp_path / "tile.tif")


def test_a_lossy_twelve_bit_jpeg_is_read_unless_it_is_cut_short(tmp_path):
    content = imagecodecs.jpeg8_encode(deepened(picture()), level=99, subsampling="444", bitspersample=12)
    (tmp_path / "a.jpg").write_bytes(content)
    assert np.abs(read_image(tmp_path / "a.jpg") - np.asarray(picture(), dtype=int)).mean() < 1
    (tmp_path / "a.jpg").write_bytes(content[:-500])
    with pytest.raises(UnshiftError, match="cut short"):
        read_image(tmp_path / "a.jpg")


def test_cmyk_jpeg_is_not_inverted(tmp_path):
    picture().convert("CMYK").save(tmp_path / "print.jpg", quality=98)
    assert np.abs(read_image(tmp_path / "print.jpg") - np.asarray(picture(), dtype=int)).mean() < 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not an image"),
        (b"<html>403</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (png_claiming(12_000, 12_000), "limit of 120,000,000 pixels"),
        (png_claiming(100_000, 100_000), "limit of 120,000,000 pixels"),
        (png_claiming(100_000, 1), "limit of 250 to 1"),
    ],
    ids=["empty", "html", "postscript", "large", "huge", "strip"],
)
def test_refusals_name_the_file_and_the_cause(content, cause, tmp_path):
    (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(UnshiftError, match=f"bad.png.*{cause}"):
        read_image(tmp_path / "bad.png")


@pytest.mark.parametrize("pixels", [np.full((4, 4), 70_000, np.int32), np.full((4, 4), np.nan, np.float32)])
def test_pixels_of_unknown_range_are_not_guessed_at(pixels, tmp_path):
    Image.fromarray(pixels).save(tmp_path / "depth.tif")
    with pytest.raises(UnshiftError, match=r"declare no range|NaN"):
        read_image(tmp_path / "depth.tif")


def test_a_pipe_is_refused_without_waiting_on_it(tmp_path):
    os.mkfifo(tmp_path / "pipe.png")
    with pytest.raises(UnshiftError, match="not a regular file"):
        read_image(tmp_path / "pipe.png")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(["PNG", "JPEG", "WEBP", "GIF", "TIFF"]), st.data())
def test_damage_gives_a_picture_or_a_clear_error(image_format, data):
    picture().save(saved := BytesIO(), image_format)
    content = bytearray(saved.getvalue())
    for place in data.draw(st.lists(st.integers(0, len(content) - 1), max_size=4)):
        content[place] ^= 1 << data.draw(st.integers(0, 3))
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(UnshiftError):
        Path(folder, "damaged").write_bytes(content[: len(content) - data.draw(st.integers(0, len(content)))])
        pixels = read_image(Path(folder, "damaged"))
        assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)
