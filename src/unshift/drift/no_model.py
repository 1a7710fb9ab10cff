"""What stands in for the model in a check without one: a teacher's encoder, or else the pixels."""

import torch
from torch import Tensor, nn

from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError
from unshift.models.model import Model
from unshift.models.sealed import Sealed, Taps
from unshift.models.task import Task
from unshift.teacher import DEFAULT_TEACHER, TeacherSpec
from unshift.teacher.encoder import Encoder
from unshift.teacher.ensemble import names_of

_PIXELS = Preprocessing(size=(160, 160), mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25))
_GRID = 4


class _Embedding(Sealed):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__("a teacher", encoder.fingerprint.encode())
        self._embed = lambda images: encoder.embed(images)  # a function, which copies of the module share

    def tapped(self, images: Tensor) -> tuple[Tensor, Taps]:
        return self._embed(images), Taps()


def stand_in(teacher: TeacherSpec, device: torch.device, pixel_max: float | None = None) -> Model:
    """The first of the teachers that were named, or the small one of the default pair."""
    names = [DEFAULT_TEACHER[-1]] if teacher == "auto" else names_of(teacher)
    if not names:
        preprocessing = _PIXELS.model_copy(update={"pixel_max": pixel_max})
        return Model(
            "the pixels", nn.Sequential(nn.AdaptiveAvgPool2d(_GRID), nn.Flatten()), preprocessing, task=Task("none")
        )
    try:
        encoder = Encoder(names[0], device)
    except UnshiftError as error:
        raise UnshiftError(f"{str(error).rstrip('.')}; with --teacher none, the pixels alone are checked.") from error
    return Model(encoder.name, _Embedding(encoder), encoder.preprocessing(0, pixel_max), task=Task("none"))
