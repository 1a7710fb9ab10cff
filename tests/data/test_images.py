import contextlib
import os
import tempfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.data.pictures import FORMS, picture, png_claiming
from unshift import UnshiftError
from unshift.data.images import read_image

pytestmark = pytest.mark.filterwarnings("ignore:::PIL")


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_plain_picture(name, tmp_path):
    expected = FORMS[name](picture(), tmp_path / name)
    np.testing.assert_array_equal(read_image(tmp_path / name), np.asarray(expected), strict=True)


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
@given(st.sampled_from(["PNG", "JPEG", "WEBP", "GIF"]), st.data())
def test_damage_gives_a_picture_or_a_clear_error(image_format, data):
    picture().save(saved := BytesIO(), image_format)
    content = bytearray(saved.getvalue())
    for place in data.draw(st.lists(st.integers(0, len(content) - 1), max_size=4)):
        content[place] ^= 1 << data.draw(st.integers(0, 3))
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(UnshiftError):
        Path(folder, "damaged").write_bytes(content[: len(content) - data.draw(st.integers(0, len(content)))])
        pixels = read_image(Path(folder, "damaged"))
        assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)
