import numpy as np
import pytest
import torch
from torch.nn.functional import pad

from unshift import UnshiftError
from unshift.data.imageset import ImageSet
from unshift.training import from_scratch
from unshift.training.augmentation import crop_and_flip


@pytest.mark.parametrize(
    ("shape", "epochs", "decays", "mean"), [((28, 28, 1), 50, [25, 40], 0), ((32, 32, 3), 300, [150, 225], 0.2)]
)
def test_the_defaults_are_the_papers(monkeypatch, shape, epochs, decays, mean):
    monkeypatch.setattr(from_scratch, "fit", lambda *_, **__: [])
    images = ImageSet("set", 2, lambda index: np.full(shape, 102 * index, np.uint8), np.arange(2), ["a", "b"])
    trained = from_scratch.train(images, device="cpu")
    recipe = trained.recipe
    assert (recipe.optimizer, recipe.learning_rate, recipe.epochs) == ("sgd", 0.1, epochs)
    assert [share * epochs for share in recipe.decay_at] == decays
    assert trained.model.preprocessing.mean == (mean,) * shape[2]


@pytest.mark.parametrize("flip", [False, True])
def test_augmentation_gives_every_crop_and_nothing_else(flip):
    image = torch.rand(3, 8, 10)
    padded = pad(image, [1] * 4)
    crops = [padded[:, top : top + 8, left : left + 10] for top in range(3) for left in range(3)]
    crops += [crop.flip(2) for crop in crops] if flip else []
    assert torch.equal(
        crop_and_flip(image.expand(300, -1, -1, -1), flip=flip).unique(dim=0), torch.stack(crops).unique(dim=0)
    )


def test_the_output_cannot_be_the_file_to_resume_from(tmp_path):
    with pytest.raises(UnshiftError, match="both the output and the file to resume from"):
        from_scratch.train(tmp_path, output=tmp_path / "model", resume=tmp_path / "." / "model")
