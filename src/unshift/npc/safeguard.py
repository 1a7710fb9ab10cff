"""The check of a folder before its correction is trusted."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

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
_CHECKED_WHOLE = 2 * SAMPLE_SIZE  # a sample would save little, and depends on how the files were saved
SHARES = (1.0, 0.5, 0.25, 0.0)
_TOLERANCE = 0.06  # of the largest possible entropy
_CERTAINTY_WEIGHT = 0.5  # even a correction that helps shrinks the logits a little
_MOST_DOUBT, _COLLAPSED = 0.12, 0.9  # no spread excuses more, unless this share of the answers were one class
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
            # Half way to a collapse the answers can look well spread, so a weakened correction must also change few.
            if not against and (not objection or _changed(task, before, after) <= _MOST_CHANGED * len(before)):
                return Choice(share, objection or f"nothing in a sample of {len(before)} speaks against it"), corrected
            objection = objection or f"in full, the correction {against}"
        return Choice(0.0, str(objection)), plain


def evidence_against(task: Task, plain: Tensor, corrected: Tensor) -> str | None:
    """What speaks against the corrected logits, as the end of a sentence.

    A shift crowds a model's answers into a few classes and makes them less certain, and a correction that works undoes
    both. One that fails pulls every image toward the same average, which does the opposite. Recovering a folder
    of one class looks the same as a collapse into that class, so it is objected to as well.
    """
    usable = plain.isfinite().all(1)
    if not corrected[usable].isfinite().all():
        return "gives NaN or infinity"
    if not usable.any():
        return None
    before, after = task.distributions(plain[usable]), task.distributions(corrected[usable])
    mix_before, mix_after = (one_hot(each.argmax(2), each.shape[2]).float().mean(0) for each in (before, after))
    unit = math.log(max(2, min(before.shape[2], len(before))))
    spread = (_entropy(mix_after) - _entropy(mix_before)) / unit
    certainty = (_entropy(before) - _entropy(after)) / unit
    # Answers that are scrambled spread out too.
    scrambled = certainty < -_MOST_DOUBT and mix_before.amax(1).mean() < _COLLAPSED
    if spread + _CERTAINTY_WEIGHT * certainty >= -_TOLERANCE and not scrambled:
        return None
    effect = "crowds them into fewer classes" if spread < _CERTAINTY_WEIGHT * certainty else "makes them less certain"
    return f"changes {_changed(task, plain, corrected)} of a sample's {len(plain)} answers, and {effect}"


def _changed(task: Task, plain: Tensor, corrected: Tensor) -> int:
    return int((task.decide(plain) != task.decide(corrected)).reshape(len(plain), -1).any(1).sum())


def _entropy(distributions: Tensor) -> float:
    return torch.special.entr(distributions).sum(-1).mean().item()
