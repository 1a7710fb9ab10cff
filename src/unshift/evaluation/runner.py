"""Running every method on the same batches: resumably, and shared between processes."""

import math
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unshift import distributed
from unshift.baselines.tent import CollapseWarning, Tent
from unshift.data.datasets.parts import part_name
from unshift.data.loading import Batch, OnSkip, load_batches
from unshift.data.preprocessing import Preprocessing
from unshift.errors import UnshiftError, first_line
from unshift.evaluation.methods import PLAIN, Method
from unshift.evaluation.streams import Streams
from unshift.evaluation.tally import RIGHT, WRONG, Tally
from unshift.files import PathLike
from unshift.models.task import scores_of
from unshift.modules import placement
from unshift.progress import progress_bar
from unshift.training.state import Part, RunState, digest

_MOST_UNREADABLE = 1_000  # at the start of a set, before it counts as unreadable


@dataclass(frozen=True)
class Execution:
    """How a run is carried out. None of it changes the result."""

    resume: PathLike | None = None
    workers: int | None = None
    distributed: bool = False  # share the work with the other processes of a job
    on_skip: OnSkip | None = None
    progress: bool = False


class Runner:
    """Scores the methods on the streams.

    In a job, the batches of a stateless method are dealt out in turn. Tent must see a whole stream in order, so its
    streams are dealt out whole. Every batch is then the one that a single process would make, and so is the result.
    """

    def __init__(
        self,
        methods: dict[str, Method],
        streams: Streams,
        preprocessing: Preprocessing,
        batch_size: int,
        execution: Execution,
    ) -> None:
        self.methods, self.streams, self.preprocessing = methods, streams, preprocessing
        self.batch_size, self.execution = batch_size, execution
        self.modules = [method.module for method in methods.values()]
        self.tents = {row: module for row, module in enumerate(self.modules) if isinstance(module, Tent)}
        self.device, self.dtype = placement(methods[PLAIN].module)
        self.rank, self.world = (distributed.rank(), distributed.world_size()) if execution.distributed else (0, 1)
        self.tally = Tally.empty(len(methods), len(streams.images))

    @torch.no_grad()
    def run(self, settings: dict[str, Any]) -> Tally | None:
        """The whole job's tally on its main process, and None on the others. `settings` tells runs apart."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CollapseWarning)  # the result names the streams instead
            state = self._open_state(settings, self._warm_up())
            vars(self.tally).update(state.restore(self._parts()) or {})
            with progress_bar("Evaluating", len(self.streams.images), show=self.execution.progress) as advance:
                shown = 0
                for _ in self._score_batches():
                    advance(self.tally.position - shown)
                    shown = self.tally.position
                    if state.due:
                        self._save(state)
                advance(len(self.streams.images) - shown)
        shares = [self.tally]
        if self.world > 1:
            self._save(state)
            shares = distributed.gather(self.tally)
            distributed.require_same("run", settings)  # also holds every state file until all shares are in
        state.discard()
        return Tally.merged(shares) if shares else None

    def _score_batches(self) -> Iterator[None]:
        """Score what is left of this process's share, pausing after each batch."""
        start, turn, size = 0, 0, self.batch_size
        for place, (name, numbers) in enumerate(self.streams):
            if self.tally.position <= start:
                for tent in self.tents.values():
                    tent.reset()
            due = [
                (offset, rows)
                for offset in range(0, len(numbers), size)
                if start + offset >= self.tally.position and (rows := self._own_rows(place, turn + offset // size))
            ]
            own = np.concatenate([numbers[:0], *(numbers[offset : offset + size] for offset, _ in due)])
            for batch in self._load(own):
                offset, rows = due[batch.indices[0] // size]
                self._score(rows, batch.inputs, own[batch.indices])
                if name not in self.tally.collapses and any(tent.collapsed for tent in self.tents.values()):
                    self.tally.collapses.append(name)
                self.tally.position = start + min(offset + size, len(numbers))
                yield
            start, turn = start + len(numbers), turn + math.ceil(len(numbers) / size)

    def _own_rows(self, stream: int, batch: int) -> list[int]:
        """The methods that this process runs on a batch. They take turns to go first, beside the busy decoders."""
        rows = [(batch + step) % len(self.modules) for step in range(len(self.modules))]
        return [row for row in rows if (stream if row in self.tents else batch) % self.world == self.rank]

    def _load(self, numbers: NDArray[np.int64]) -> Iterator[Batch]:
        def skip(index: int, error: UnshiftError) -> None:
            self.tally.skipped.setdefault(str(error))
            if self.execution.on_skip is not None:
                self.execution.on_skip(index, error)

        images = self.streams.images.subset(numbers)
        return load_batches(images, self.preprocessing, self.batch_size, workers=self.execution.workers, on_skip=skip)

    def _score(self, rows: list[int], inputs: Tensor, numbers: NDArray[np.int64]) -> None:
        labels = torch.from_numpy(self.streams.labels[numbers])
        for row in rows:
            own_inputs = inputs.to(self.device, self.dtype, copy=True)  # a model may write to its input
            started = time.perf_counter()
            logits = scores_of(self.modules[row](own_inputs)).cpu()  # the copy waits for a GPU
            self.tally.seconds[row] += time.perf_counter() - started
            right = (logits.argmax(1) == labels) & ~logits.isnan().any(1)
            self.tally.outcomes[row, numbers] = torch.where(right, RIGHT, WRONG).byte()

    def _warm_up(self) -> Tensor:
        """Find what cannot work before the long run, and keep compilation out of the times. Returns the images used."""
        first = next(self._load(np.arange(min(len(self.streams.images), _MOST_UNREADABLE))), None)
        if first is None:
            raise UnshiftError(f"The images of {self.streams.images.name} cannot be read. {min(self.tally.skipped)}")
        inputs = first.inputs if self.device.type != "cpu" else first.inputs[:2]  # a GPU picks kernels by batch size
        for name, method in self.methods.items():
            try:
                logits = scores_of(method.module(inputs.to(self.device, self.dtype, copy=True)))
            except RuntimeError as error:
                raise UnshiftError(
                    f"The {name} method fails on a batch of shape {tuple(inputs.shape)} ({first_line(error)})."
                ) from error
            if logits.ndim != 2 or logits.shape[1] <= self.streams.labels.max():
                raise UnshiftError(
                    f"The labels go up to {self.streams.labels.max()}, but the {name} method returns scores of shape "
                    f"{tuple(logits.shape)}; labels must be indices of the model's outputs."
                )
        for tent in self.tents.values():
            tent.reset()
        return first.inputs

    def _open_state(self, settings: dict[str, Any], first_images: Tensor) -> RunState:
        path = self.execution.resume
        if path is None and self.world == 1:
            return RunState(None, {})
        sizes = {part_name(part): len(images) for part, images in self.streams.parts.items()}
        settings = settings | {
            "images": [sizes, digest([first_images, torch.from_numpy(self.streams.labels)])],
            "methods": [[name, method.description] for name, method in self.methods.items()],
            "batch size": self.batch_size,
        }
        if self.world > 1:
            distributed.require_same("model, images and settings", settings)
            path = path and f"{path}.{self.rank + 1}-of-{self.world}"
        return RunState(path, settings)

    def _parts(self) -> dict[str, Part]:
        parts: dict[str, Part] = {"outcomes": self.tally.outcomes, "seconds": self.tally.seconds}
        for row, tent in self.tents.items():
            parts |= {f"weights-{row}": nn.ParameterList(tent.adapted), f"optimizer-{row}": tent.optimizer}
            parts[f"recent-{row}"] = tent.recent
        return parts

    def _save(self, state: RunState) -> None:
        state.save(self._parts(), {name: getattr(self.tally, name) for name in ("position", "skipped", "collapses")})
