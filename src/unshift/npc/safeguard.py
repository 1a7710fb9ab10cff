"""The check of a folder before its correction is trusted."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from unshift.collapse import spread
from unshift.data.imageset import ImageSet
from unshift.data.loading import Batch, load_batches
from unshift.models.model import Model
from unshift.models.task import Task
from unshift.modules import shadow
from unshift.npc.calibrated import calibration_of
from unshift.npc.calibration import Calibration
from unshift.npc.controls import is_recovery, jumbled
from unshift.npc.fast import NPC
from unshift.npc.outputs import logits_for

SAMPLE_SIZE = 96
_CHECKED_WHOLE = 2 * SAMPLE_SIZE  # a sample would save little, and depends on how the files were saved
SHARES = (1.0, 0.5, 0.25, 0.0)
_TOLERANCE = 0.06  # of the largest possible entropy
_CERTAINTY_WEIGHT = 0.5  # even a correction that helps shrinks the logits a little
_MOST_DOUBT = 0.12  # more is excused only if the answers tell more of their images
_MOST_CHANGED = 0.1  # of the answers, by a correction that was weakened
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
        count = len(images) if len(images) <= _CHECKED_WHOLE else SAMPLE_SIZE
        chosen, preprocessing = images.sample(count), self.model.preprocessing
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
            before, after = torch.cat(plain), torch.cat(corrected)
            against = evidence_against(task, before, after)
            if against and share == 1 and self._recovers(sample, before, after):
                changes = f"{_changed(task, before, after)} of a sample's {len(before)} answers"
                return Choice(share, f"it changes {changes}, and jumbled copies do not get the new ones"), corrected
            # Half way to a collapse the answers can look well spread, so a weakened correction must also change few.
            if not against and (not objection or _changed(task, before, after) <= _MOST_CHANGED * len(before)):
                return Choice(share, objection or f"nothing in a sample of {len(before)} speaks against it"), corrected
            objection = objection or f"in full, the correction {against}"
        return Choice(0.0, str(objection)), plain

    def _recovers(self, sample: Sequence[Tensor], plain: Tensor, corrected: Tensor) -> bool:
        task, controls = self.model.task, jumbled(sample)
        logits = [logits_for(module, task, controls).cpu() for module in (self._plain, self.corrected(1.0))]
        usable = plain.isfinite().all(1)
        return is_recovery(task, *(each[usable] for each in (plain, corrected, *logits)))


def evidence_against(task: Task, plain: Tensor, corrected: Tensor) -> str | None:
    """What speaks against the corrected logits, as the end of a sentence.

    A shift crowds a model's answers into a few classes and makes them less certain, and a correction that works undoes
    both. One that fails pulls every image toward the same average, which does the opposite. This objects long
    before a collapse, and also to the recovery of a folder of one class, which only control images tell apart.
    """
    usable = plain.isfinite().all(1)
    if not corrected[usable].isfinite().all():
        return "gives NaN or infinity"
    if not usable.any():
        return None
    before, after = task.distributions(plain[usable]), task.distributions(corrected[usable])
    mix_before, mix_after = (one_hot(each.argmax(2), each.shape[2]).sum(0) for each in (before, after))
    unit = math.log(max(2, min(before.shape[2], len(before))))
    wider = math.log(spread(mix_after) / spread(mix_before)) / unit
    certainty = (_entropy(before) - _entropy(after)) / unit
    # Scrambled answers spread out too. But a model that a shift has crowded was falsely sure, and may lose that.
    scrambled = certainty < -_MOST_DOUBT and (_information(after) - _information(before)) / unit < _TOLERANCE
    if wider + _CERTAINTY_WEIGHT * certainty >= -_TOLERANCE and not scrambled:
        return None
    effect = "crowds them into fewer classes" if wider < _CERTAINTY_WEIGHT * certainty else "makes them less certain"
    return f"changes {_changed(task, plain, corrected)} of a sample's {len(plain)} answers, and {effect}"


def _changed(task: Task, plain: Tensor, corrected: Tensor) -> int:
    return int((task.decide(plain) != task.decide(corrected)).reshape(len(plain), -1).any(1).sum())


def _information(distributions: Tensor) -> float:
    """The mutual information of images and answers (Bridle et al. 1991): none if all get the same, however sure."""
    return _entropy(distributions.mean(0)) - _entropy(distributions)


def _entropy(distributions: Tensor) -> float:
    return torch.special.entr(distributions).sum(-1).mean().item()
