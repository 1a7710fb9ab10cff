import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import center_crop, resize

from tests.data.pictures import picture
from unshift.data.folder import open_folder
from unshift.data.imageset import pixel_key
from unshift.data.pixels import LargeImage, to_bytes
from unshift.data.preprocessing import Preprocessing

PLAIN = {"size": (16, 16), "mean": (0.1, 0.2, 0.3), "std": (0.5, 0.25, 1)}


def test_stretching_comes_before_the_crop_and_an_odd_margin_is_halved_either_way():
    stretched = np.asarray(picture().resize((23, 19), Image.Resampling.BILINEAR))
    for crop_down, (top, left) in {False: (2, 4), True: (1, 3)}.items():
        fitted = Preprocessing(**PLAIN, stretch_to=(19, 23), crop_down=crop_down).fit(np.asarray(picture()))
        np.testing.assert_array_equal(fitted, stretched[top : top + 16, left : left + 16])


def test_a_bgr_model_gets_blue_first_and_pixels_come_back_as_rgb():
    preprocessing, pixels = Preprocessing(**PLAIN, bgr=True), np.array([[[[255, 0, 51]]]], dtype=np.uint8)
    batch = preprocessing.normalise(pixels)
    torch.testing.assert_close(batch.flatten(), torch.tensor([0.2, -0.8, 0.7]))
    torch.testing.assert_close(preprocessing.denormalise(batch).flatten(), torch.tensor([1, 0, 0.2]))


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("short_side", [11, 13, 16, 17, 19])  # under 16, the crop pads
def test_the_pixels_are_torchvisions(short_side, interpolation):
    preprocessing = Preprocessing(**PLAIN, short_side=short_side, interpolation=interpolation)
    for sides in [(40, 27), (27, 40), (31, 31), (19, 50), (12, 13)]:
        image = picture().resize(sides)
        expected = center_crop(resize(image, [short_side], InterpolationMode(interpolation)), [16, 16])
        np.testing.assert_array_equal(preprocessing.fit(np.asarray(image)), np.asarray(expected))


@pytest.mark.parametrize(("mode", "orientation"), [("RGB", 1), ("RGB", 6), ("L", 7)])
def test_a_large_photo_gives_the_same_pixels_without_a_copy(mode, orientation, tmp_path):
    (exif := Image.Exif())[0x0112] = orientation
    picture().resize((1300, 900)).convert(mode).save(tmp_path / "large.jpg", exif=exif)
    with Image.open(tmp_path / "large.jpg") as stored:
        expected = np.asarray(ImageOps.exif_transpose(stored).convert("RGB"))
    image = open_folder(tmp_path).read(0)
    assert isinstance(image, LargeImage)
    assert (image.shape, pixel_key(image)) == (expected.shape, pixel_key(expected))
    np.testing.assert_array_equal(to_bytes(image), expected)
    for preprocessing in (Preprocessing(**PLAIN, short_side=19), Preprocessing(size=(9, 9), mean=(0,), std=(1,))):
        np.testing.assert_array_equal(preprocessing.fit(image), preprocessing.fit(expected))
