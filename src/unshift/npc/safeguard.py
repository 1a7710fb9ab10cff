"""The check of a folder before its correction is trusted."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from unshift.data.imageset import ImageSet
from unshift.data.loading import Batch, load_batches
from unshift.models.model import Model
from unshift.models.task import Task
from unshift.modules import shadow
from unshift.npc.calibrated import calibration_of
from unshift.npc.calibration import Calibration
from unshift.npc.fast import NPC
from unshift.npc.outputs import logits_for

SAMPLE_SIZE = 96
SHARES = (1.0, 0.5, 0.25, 0.0)
_BATCH_SIZE = 16  # not the run's own, whose rounding could tip a close choice


class Choice(NamedTuple):
    share: float  # of the calibration's correction: 1 is all of it, and 0 the plain model
    reason: str

    def describe(self) -> str:
        if not self.share:
            return f"The model ran without correction: {self.reason}."
        amount = "The full correction" if self.share == 1 else f"{self.share:.0%} of the correction"
        return f"{amount} was used: {self.reason}."


class Safeguard:
    """Compares a model's plain and corrected answers on a sample of a folder, without labels."""

    def __init__(self, model: Model, calibration: Calibration) -> None:
        self.model, self.calibration = model, calibration
        self._plain = shadow(model.plain.module)
        is_own = calibration_of(model) is calibration and isinstance(model.module, NPC)
        self._corrected: dict[float, NPC] = {1.0: model.module} if is_own else {}  # type: ignore[dict-item]

    def corrected(self, share: float) -> NPC:
        if share not in self._corrected:
            self._corrected[share] = NPC(self.model, self.calibration, share=share)
        return self._corrected[share]

    def sample(self, images: ImageSet, *, workers: int | None = None) -> list[Batch]:
        """The images to check. Unreadable ones are passed over here: the run itself reports them."""
        chosen, preprocessing = images.sample(SAMPLE_SIZE), self.model.preprocessing
        batches = load_batches(
            images.subset(chosen), preprocessing, _BATCH_SIZE, workers=workers, on_skip=lambda *_: None
        )
        return [replace(batch, indices=chosen[batch.indices]) for batch in batches]

    def choose(self, sample: Sequence[Tensor]) -> tuple[Choice, list[Tensor]]:
        """How much of the correction to use, and each batch's logits with that much."""
        if not sample:
            return Choice(1.0, "there were no images to check it on"), []
        task, objection = self.model.task, None
        plain = [logits_for(self._plain, task, [batch]).cpu() for batch in sample]
        for share in SHARES[:-1]:
            corrected = [logits_for(self.corrected(share), task, [batch]).cpu() for batch in sample]
            against = evidence_against(task, torch.cat(plain), torch.cat(corrected))
            if against is None:
                count = sum(map(len, sample))
                return Choice(share, objection or f"nothing in a sample of {count} speaks against it"), corrected
            objection = objection or f"in full, the correction {against}"
        return Choice(0.0, str(objection)), plain


def evidence_against(task: Task, plain: Tensor, corrected: Tensor) -> str | None:
    before, after = (torch.special.entr(task.distributions(each).mean(0)).sum() for each in (plain, corrected))
    return "crowds the answers into fewer classes" if after < 0.8 * before else None


def choose_correction(model: Model, calibration: Calibration, sample: Iterable[Tensor]) -> Choice:
    return Safeguard(model, calibration).choose(list(sample))[0]
