"""The example that serves ONNX reads images without the package, and must still give the model the same input."""

import json

import numpy as np
import pytest

from tests.data.pictures import FORMS, deepened, picture, save_deep
from unshift.data.loading import load_batches
from unshift.data.preprocessing import Preprocessing
from unshift.data.sources import open_images

pytest.importorskip("onnxruntime")
from examples import serve_onnx

pytestmark = pytest.mark.filterwarnings("ignore:::PIL")

COLOUR = {"size": (16, 20), "mean": (0.1, 0.2, 0.3), "std": (0.5, 0.25, 1)}


def assert_same_input(paths, preprocessing):
    (batch,) = load_batches(open_images(paths), preprocessing, len(paths))
    inputs = serve_onnx.prepare(paths, json.loads(preprocessing.model_dump_json()))
    for path, served, expected in zip(paths, inputs, batch.inputs, strict=True):
        np.testing.assert_allclose(served, expected, atol=1e-5, err_msg=path.name)


@pytest.fixture(scope="module")
def forms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    for name, save in FORMS.items():
        save(picture(), folder / name)
    save_deep(folder / "precise.png", np.random.default_rng(0).integers(2**16, size=(31, 45, 3)))
    save_deep(folder / "dark.png", deepened(picture(), 9000))
    return sorted(folder.iterdir())


@pytest.mark.parametrize(
    "fields",
    [
        COLOUR,
        COLOUR | {"short_side": 23, "interpolation": "bicubic"},
        COLOUR | {"short_side": 13},
        COLOUR | {"stretch_to": (19, 23), "crop_down": True, "bgr": True},
        {"size": (28, 28), "mean": (0,), "std": (1,)},
    ],
)
def test_every_form_gives_the_input_that_predict_gives(fields, forms):
    assert_same_input(forms, Preprocessing(**fields))


def test_an_undeclared_range_is_taken_from_the_model_and_never_guessed(tmp_path):
    paths = [save_deep(tmp_path / "a.png", deepened(picture()))]
    assert_same_input(paths, Preprocessing(**COLOUR, pixel_max=4095))
    with pytest.raises(SystemExit, match=r"a\.png.*--pixel-max"):
        serve_onnx.prepare(paths, Preprocessing(**COLOUR).model_dump())


def test_mixed_ranges_are_refused(tmp_path):
    paths = [save_deep(tmp_path / f"{white}.png", deepened(picture(), white)) for white in (4095, 65535)]
    with pytest.raises(SystemExit, match="mix ranges"):
        serve_onnx.prepare(paths, Preprocessing(**COLOUR).model_dump())


@pytest.mark.parametrize("name", ["a.tif", "a.gif"])
def test_a_stack_is_refused(name, tmp_path):
    picture(0).save(tmp_path / name, save_all=True, append_images=[picture(1)])
    with pytest.raises(SystemExit, match="stack"):
        serve_onnx.prepare([tmp_path / name], Preprocessing(**COLOUR).model_dump())


@pytest.mark.parametrize(
    ("scores", "metadata", "expected"),
    [
        ([0.1, 0.3, 0.2], {}, "1"),
        ([0.3], {"task": "binary", "labels": ["no", "yes"]}, "yes"),
        ([0.3], {"task": "binary", "labels": ["no", "yes"], "activated": True}, "no"),
        ([2, -1, 0.1], {"task": "multilabel", "labels": ["a", "b", "c"]}, "a;c"),
    ],
)
def test_the_answer_follows_the_task(scores, metadata, expected):
    assert serve_onnx.answer(np.array(scores), metadata) == expected
