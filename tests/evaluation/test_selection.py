import io
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import unshift
from tests.data.pictures import picture
from unshift.corruptions import SUITES, image_rng
from unshift.data.datasets import open_corrupted
from unshift.data.datasets.parts import OFFICIAL, CorruptedSet
from unshift.data.imageset import ImageSet
from unshift.data.preprocessing import Preprocessing
from unshift.evaluation import summary
from unshift.evaluation.comparison import Protocol, compare
from unshift.evaluation.metrics import ALEXNET_ERRORS
from unshift.evaluation.runner import Execution
from unshift.evaluation.selection import generate, labelled_for, subsample
from unshift.evaluation.streams import Streams
from unshift.models.model import Model

IMAGENET = Preprocessing(size=(224, 224), short_side=256, mean=(0, 0, 0), std=(1, 1, 1))
TINY = Preprocessing(size=(2, 2), mean=(0,), std=(1,))


def blanks(count):
    return ImageSet("blanks", count, lambda index: np.zeros((2, 2, 1), np.uint8), np.arange(count) % 2)


def test_a_photo_is_cropped_then_corrupted_then_saved_as_jpeg_85():
    photo = np.asarray(picture(height=300, width=400))
    data = generate(ImageSet("one", 1, lambda index: photo, files=["a.png"]), IMAGENET, suite=None, seed=3)
    rng, saved = image_rng(3, "shot_noise", 2, "a.png"), io.BytesIO()
    noisy = unshift.corrupt(IMAGENET.fit(photo), "shot_noise", 2, suite="imagenet", rng=rng)
    Image.fromarray(noisy).save(saved, "JPEG", quality=85)
    assert np.array_equal(data.parts["shot_noise", 2].read(0), Image.open(saved))


def test_images_are_decoded_once_for_all_corruptions_as_far_as_they_fit_in_memory(monkeypatch):
    monkeypatch.setattr("unshift.evaluation.selection._MOST_BYTES_KEPT", 2 * 224 * 224 * 3)
    read = Mock(return_value=np.asarray(picture()))
    data = generate(ImageSet("three", 3, read), IMAGENET, suite=None, seed=0)
    first, again = ([data.parts["contrast", 5].read(index) for index in range(3)] for _ in range(2))
    assert [call.args[0] for call in read.call_args_list] == [0, 1, 2, 2]
    assert np.array_equal(first, again)


def test_an_imagenet_c_file_reaches_the_model_unresized_under_its_wnids_index(tmp_path):
    file = tmp_path / "weather" / "fog" / "3" / "n01443537" / "a.JPEG"
    file.parent.mkdir(parents=True)
    picture(height=224, width=224).save(file, quality=85)
    seen = []

    class Goldfish(nn.Module):
        def forward(self, batch):
            seen.append(batch)
            return torch.eye(1000)[[1] * len(batch)]

    recorder = Goldfish()
    classifier = Model("goldfish", recorder, IMAGENET)
    data = labelled_for(open_corrupted(tmp_path), classifier)
    result = compare(classifier, data, None, Protocol(methods=[]), Execution())
    assert np.array_equal((seen[-1][0] * 255).round().permute(1, 2, 0), Image.open(file))
    assert result.corrupted["plain"].top1 == 100
    assert (result.methods["plain"].mce, result.provenance["official"]) == (None, False)


@pytest.mark.parametrize(
    ("change", "options", "applies"),
    [
        ({}, {"corruptions": "all"}, (15, 19)),
        ({}, {}, (15,)),
        ({}, {"limit": 2}, ()),
        ({}, {"severities": [1, 2, 3, 4]}, ()),
        ({}, {"corruptions": ["fog"]}, ()),
        ({"origin": "generated"}, {}, ()),
        ({"suite": "cifar10"}, {}, ()),
    ],
)
def test_only_all_of_the_official_imagenet_c_has_an_mce(monkeypatch, change, options, applies):
    monkeypatch.setattr(summary, "IMAGENET_C_IMAGES", 4)
    data = CorruptedSet("ImageNet-C", "imagenet", OFFICIAL, dict.fromkeys(SUITES["imagenet"].parts, blanks(4)))
    classifier = Model("half right", nn.Flatten(), TINY)
    result = compare(classifier, replace(data, **change), None, Protocol([], **options), Execution(workers=0))
    expected = [100 * np.mean([0.5 / error for error in list(ALEXNET_ERRORS.values())[:count]]) for count in applies]
    found = [error for error in (result.methods["plain"].mce, result.methods["plain"].mce_19) if error is not None]
    assert found == pytest.approx(expected)


def test_a_limit_keeps_the_same_photos_and_a_sample_deals_out_others():
    data = CorruptedSet("set", "cifar10", "", {("fog", severity): blanks(20) for severity in range(1, 6)})

    def photos(**counts):
        numbers = Streams(subsample(data, seed=0, **counts), "sorted", 0).photos()
        return np.bincount(np.concatenate(list(numbers.values()))).tolist()

    assert photos(limit=None, sample=None) == [5] * 20
    assert photos(limit=4, sample=None) == [5] * 4
    assert photos(limit=None, sample=4) == [1] * 20
    assert photos(limit=4, sample=9) == [5] * 4
    assert sorted(photos(limit=8, sample=4)) == [2] * 4 + [3] * 4
