"""A Model that carries its calibration."""

from torch import nn

from unshift.models.model import Model
from unshift.npc.calibration import Calibration
from unshift.npc.fast import NPC


class CalibratedModel(Model):
    """Its `.module` is the `NPC` of the plain model."""

    def __init__(self, model: Model, calibration: Calibration) -> None:
        plain = model.plain
        super().__init__(plain.name, NPC(plain.module, calibration), plain.preprocessing, plain.classes, plain.task)
        self.learnt_from = plain.learnt_from
        self.calibration = calibration
        self._plain = plain

    @property
    def plain(self) -> Model:
        return self._plain


def calibration_of(model: nn.Module) -> Calibration | None:
    return model.calibration if isinstance(model, CalibratedModel) else None
