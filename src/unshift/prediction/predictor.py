"""From files to rows: the check of the folder, then each batch through the model that it chose."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from unshift import distributed
from unshift.data.imageset import NO_CONTENT, ImageSet
from unshift.data.loading import OnSkip, load_batches
from unshift.errors import UnshiftError
from unshift.models.loading import noise_images
from unshift.models.model import Model
from unshift.modules import fastest_layout, placement, shadow
from unshift.npc.calibrated import calibration_of
from unshift.npc.fast import NPC
from unshift.npc.safeguard import SHARES, Choice, Safeguard
from unshift.prediction.journal import Journal
from unshift.prediction.rows import Columns

Values = list[Any]

_WORTH_A_TRIAL = 32  # images, for one pass that tries a quicker memory layout


class Predictor:
    """Chooses the correction for `images` when it is made. In a `shared` job, the main process chooses for all."""

    def __init__(
        self,
        model: Model,
        images: ImageSet,
        columns: Columns,
        *,
        strength: float | None,
        force: bool,
        batch_size: int,
        workers: int | None,
        shared: bool,
    ) -> None:
        if batch_size < 1:
            raise UnshiftError(f"The batch size must be at least 1, not {batch_size}.")
        self.model, self.images, self.columns = model, images, columns
        self.batch_size, self.workers, self.resumed = batch_size, workers, 0
        self._safeguard: Safeguard | None = None
        self._checked: dict[int, Values] = {}  # the check's sample need not run again
        self._layout = torch.contiguous_format  # which the correction's kernels are quickest in

        self.module: nn.Module
        calibration = calibration_of(model)
        if calibration is None:
            if strength:
                raise UnshiftError("A strength needs a calibration; make one with `unshift calibrate`.")
            self.choice, self.module = Choice(0.0, "there is no calibration"), shadow(model.module)
            if len(images) >= _WORTH_A_TRIAL:
                example = noise_images(model.preprocessing)[:1].to(*placement(self.module))
                self._layout = fastest_layout(self.module, example)
        elif strength is not None:
            self.choice = Choice(float(strength != 0), f"the strength {strength:g} was asked for")
            self.module = NPC(model, calibration, strength=strength)
        elif force:
            self.choice, self.module = Choice(1.0, "it was forced, without a check"), model.module
        else:
            self._safeguard = Safeguard(model, calibration)
            choice = self._check(self._safeguard) if distributed.is_main() or not shared else None
            self.choice = distributed.all_gather(choice)[0] if shared else choice  # type: ignore[assignment]
            self.module = self._safeguard.corrected(self.choice.share)

    @property
    def size_mismatch(self) -> str | None:
        corrected = self.model.module
        return corrected.size_mismatch(self.model.preprocessing.size) if isinstance(corrected, NPC) else None

    @property
    def shift_threshold(self) -> float | None:
        return self.module.shift_threshold if isinstance(self.module, NPC) and not self.size_mismatch else None

    def run(self, indices: Sequence[int], journal: Journal | None, on_skip: OnSkip) -> Iterator[tuple[int, Values]]:
        """Each readable image's index and values, in order."""
        done = {index for index in indices if self._key(index) in journal} if journal else set()
        due = [index for index in indices if index not in done and index not in self._checked]
        fresh = self.compute(self.module, due, on_skip)
        waiting = next(fresh, None)
        for index in indices:
            if journal and index in done:
                self.resumed += 1
                yield index, journal[self._key(index)]
            elif index in self._checked:
                yield index, self._checked[index]
            elif waiting and waiting[0] == index:
                if journal and int(self.images.key(index), 16) != NO_CONTENT:
                    journal.add(self._key(index), waiting[1])
                yield waiting
                waiting = next(fresh, None)

    def possible_modules(self) -> Iterator[nn.Module]:
        """Those that a run with these options could have chosen, whatever its folder held then. Its own is first."""
        yield self.module
        if self._safeguard:
            yield from (self._safeguard.corrected(share) for share in SHARES if share != self.choice.share)

    def _check(self, safeguard: Safeguard) -> Choice:
        sample = safeguard.sample(self.images, workers=self.workers)
        choice, logits = safeguard.choose([batch.inputs for batch in sample])
        for batch, own in zip(sample, logits, strict=True):
            inputs = batch.inputs.to(*placement(self.model))
            scores = None if self.size_mismatch else safeguard.corrected(1.0).shift_score(inputs).cpu()
            if own.isfinite().all():
                self._checked |= zip(batch.indices.tolist(), self.columns.values(own, scores), strict=True)
        return choice

    def compute(self, module: nn.Module, indices: Sequence[int], on_skip: OnSkip) -> Iterator[tuple[int, Values]]:
        def skip(at: int, error: UnshiftError) -> None:
            on_skip(indices[at], error)

        part, preprocessing = self.images.subset(indices), self.model.preprocessing
        device = placement(module)[0]
        batches = load_batches(part, preprocessing, self.batch_size, workers=self.workers, on_skip=skip, device=device)
        for batch in batches:
            logits, scores = self._forward(module, batch.inputs)
            answered = logits.isfinite().all(1).tolist()
            for at, values, usable in zip(batch.indices, self.columns.values(logits, scores), answered, strict=True):
                if usable:
                    yield indices[at], values
                else:
                    skip(at, UnshiftError(f"The model gives NaN or infinity for {file_of(self.images, indices[at])}."))

    @torch.inference_mode()
    def _forward(self, module: nn.Module, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        inputs = inputs.to(*placement(module)).contiguous(memory_format=self._layout)
        if not isinstance(module, NPC) or self.size_mismatch:
            return self.model.task.logits(module(inputs)).cpu(), None
        output, scores = module.with_shift_score(inputs)
        return self.model.task.logits(output).cpu(), scores.cpu()

    def _key(self, index: int) -> str:
        """A saved row is stale once its file has changed, or new files have changed the choice."""
        return f"{self.choice.share:g} {self.images.key(index)}"


def file_of(images: ImageSet, index: int) -> str:
    names = images.listed or images.files
    return names[index] if names else str(index)
