import numpy as np
import torch
from PIL import Image

from tests.data.pictures import picture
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
