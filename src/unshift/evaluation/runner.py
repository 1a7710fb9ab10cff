"""Running every method on the same batches: resumably, and shared between processes."""

import math
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import Tensor, nn

from unshift import distributed
from unshift.baselines import BNAdapt, Tent
from unshift.baselines.watch import CollapseWarning
from unshift.data.datasets.parts import part_name
from unshift.data.imageset import ImageSet
from unshift.data.loading import Batch, OnSkip, load_batches
from unshift.errors import UnshiftError, first_line, is_out_of_memory
from unshift.evaluation.methods import CheckedNPC, Method
from unshift.evaluation.rivals import columns_for, in_columns
from unshift.evaluation.rows import PLAIN
from unshift.evaluation.screening import screen_first_part
from unshift.evaluation.streams import Stream, Streams
from unshift.evaluation.tally import Tally
from unshift.files import PathLike
from unshift.models.identity import model_identity, module_identity
from unshift.models.model import Model
from unshift.models.task import Task
from unshift.models.task_detection import probe_task
from unshift.modules import placement
from unshift.npc.corrected import CorrectedModel
from unshift.progress import progress_bar
from unshift.training.state import Part, RunState, digest

_MOST_UNREADABLE = 1_000  # at the start of a set, before it counts as unreadable
_STATE_LAYOUT = 3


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

    In a job, the batches of a stateless method are dealt out in turn. A stream method must see a whole stream in order,
    so its streams are dealt out whole. Every batch is then the one that a single process would make, and so is the
    result. Tent's state is saved. Other stream methods regain theirs on a resume by seeing the stream's start again.
    """

    tally: Tally

    def __init__(
        self,
        model: Model,
        methods: dict[str, Method],
        streams: Streams,
        batch_size: int,
        execution: Execution,
        own_images: dict[str, ImageSet],
        added: int = 0,
    ) -> None:
        """`own_images` are the streams' images again, for each other model that prepares them in its own way."""
        self.model, self.streams, self.batch_size, self.execution = model, streams, batch_size, execution
        self.names, self.methods = list(methods), list(methods.values())
        self.stateful = {row: found for row, method in enumerate(self.methods) if (found := method.stateful)}
        self.tents = {row: method.module for row, method in enumerate(self.methods) if type(method.module) is Tent}
        self.own_images, self.added = own_images, added
        self.columns = {
            row: columns_for(name, method.module, model, streams.first)
            for row, (name, method) in enumerate(methods.items())
            if isinstance(method.module, Model)
        }
        self.tasks: list[Task] = []
        self.device, self.dtype = placement(methods[PLAIN].module)
        self.rank, self.world = (distributed.rank(), distributed.world_size()) if execution.distributed else (0, 1)

    @torch.no_grad()
    def run(self, settings: dict[str, Any]) -> Tally:
        """The whole job's tally. `settings` tells runs apart."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CollapseWarning)  # the result names the streams instead
            first = self._first_batch()
            self._reset()
            state = self._open_state(settings, first.inputs)
            self.tally = Tally.empty(len(self.methods), self.streams, self._warm_up(first))
            vars(self.tally).update(state.restore(self._parts()) or {})
            show = self.execution.progress and self.rank == 0
            with progress_bar("Evaluating", len(self.streams.images), show=show) as advance:
                shown = 0
                for _ in self._score_streams(state):
                    advance(self.tally.position - shown)
                    shown = self.tally.position
                    if state.due:
                        state.save(self._parts(), self.tally.notes)
                advance(len(self.streams.images) - shown)
        if self.world > 1:
            state.save(self._parts(), self.tally.notes)
            shares: list[Any] = [None] * self.world
            dist.all_gather_object(shares, self.tally)
            self.tally = Tally.merged(shares)
            distributed.require_same("run", settings)  # also holds every state file until all have all shares
            self._screen(state)
        state.discard()
        return self.tally

    def _score_streams(self, state: RunState) -> Iterator[None]:
        """Score what is left of this process's share, pausing after each batch."""
        start = turn = 0
        for place, stream in enumerate(self.streams):
            if self.tally.position < start + len(stream.numbers):
                yield from self._score_stream(stream, place, start, turn)
            if place == 0 and self.world == 1:
                self._screen(state)
            start, turn = start + len(stream.numbers), turn + math.ceil(len(stream.numbers) / self.batch_size)

    def _score_stream(self, stream: Stream, place: int, start: int, turn: int) -> Iterator[None]:
        """`start` and `turn` count the images and the batches of earlier streams."""
        size, done = self.batch_size, max(self.tally.position - start, 0)
        if done:
            self._replay(stream.numbers[:done], place)
        else:
            self._reset()
        due = [
            (offset, rows)
            for offset in range(done, len(stream.numbers), size)
            if (rows := self._own_rows(place, turn + offset // size))
        ]
        own = np.concatenate([stream.numbers[:0], *(stream.numbers[offset : offset + size] for offset, _ in due)])
        for batch in self._load(own, self._skip):
            offset, rows = due[batch.indices[0] // size]
            for row in rows:
                self._score(row, stream, batch.inputs, own[batch.indices])
            self.tally.position = start + min(offset + size, len(stream.numbers))
            yield

    def _own_rows(self, stream: int, batch: int) -> list[int]:
        """The methods that this process runs on a batch. They take turns to go first, beside the busy decoders."""
        rows = [(batch + step) % len(self.methods) for step in range(len(self.methods))]
        return [row for row in rows if (stream if row in self.stateful else batch) % self.world == self.rank]

    def _replay(self, numbers: NDArray[np.int64], place: int) -> None:
        rows = [row for row in self.stateful if row not in self.tents and place % self.world == self.rank]
        for batch in self._load(numbers if rows else numbers[:0]):
            for row in rows:
                self._call(row, self._inputs(row, batch.inputs, numbers[batch.indices]))

    def _score(self, row: int, stream: Stream, inputs: Tensor, numbers: NDArray[np.int64]) -> None:
        if isinstance(module := self.methods[row].module, CheckedNPC):
            if stream.name not in self.tally.choices:
                choice = module.choose(stream.folder, self.execution.workers)
                self.tally.choices[stream.name] = [choice.share, choice.reason]
            module.use(self.tally.choices[stream.name][0])
        inputs = self._inputs(row, inputs, numbers)
        started = time.perf_counter()
        scores = self.tasks[row].scores(self._call(row, inputs)).cpu()  # the copy waits for a GPU
        self.tally.seconds[row] += time.perf_counter() - started
        self.tally.record(row, self.streams, numbers, self.tasks[row], self._logits(row, scores))
        if any(isinstance(part, Tent) and part.collapsed for part in self.stateful.get(row, ())):
            collapses = self.tally.collapses.setdefault(self.names[row], [])
            collapses += [] if stream.name in collapses else [stream.name]

    def _call(self, row: int, inputs: Tensor) -> Any:
        with _memory_advice(self.names[row], self.batch_size):
            return self.methods[row].module(inputs)

    def _logits(self, row: int, scores: Tensor) -> Tensor:
        logits, columns = self.tasks[row].logits(scores), self.columns.get(row)
        if self.added and not (row and row in self.columns):
            return nn.functional.pad(logits, (0, self.added), value=-torch.inf)
        return logits if columns is None else in_columns(logits, columns, self.streams.multilabel)

    def _inputs(self, row: int, inputs: Tensor, numbers: NDArray[np.int64]) -> Tensor:
        if (images := self.own_images.get(self.names[row])) is not None:
            rival: Any = self.methods[row].module
            own = load_batches(
                images.subset(numbers), rival.preprocessing, len(numbers), workers=self.execution.workers
            )
            inputs = next(own).inputs
        return inputs.to(self.device, self.dtype, copy=True)  # a model may write to its input

    def _reset(self) -> None:
        for row in self.stateful:
            self.methods[row].reset()

    def _screen(self, state: RunState) -> None:
        try:
            screen_first_part(self.tally, self.streams)
        except UnshiftError:
            state.discard()  # the mended input makes another run
            raise

    def _load(self, numbers: NDArray[np.int64], on_skip: OnSkip = lambda *_: None) -> Iterator[Batch]:
        images, workers = self.streams.images.subset(numbers), self.execution.workers
        return load_batches(images, self.model.preprocessing, self.batch_size, workers=workers, on_skip=on_skip)

    def _skip(self, index: int, error: UnshiftError) -> None:
        self.tally.skipped.setdefault(str(error))
        if self.execution.on_skip is not None:
            self.execution.on_skip(index, error)

    def _first_batch(self) -> Batch:
        errors: list[UnshiftError] = []
        numbers = np.arange(min(len(self.streams.images), _MOST_UNREADABLE))
        if (first := next(self._load(numbers, lambda _, error: errors.append(error)), None)) is None:
            raise UnshiftError(f"The images of {self.streams.images.name} cannot be read. {errors[0]}")
        return first

    def _warm_up(self, batch: Batch) -> int:
        """Find what cannot work before the long run, and keep compilation out of the times. Counts the classes."""
        few = slice(2 if self.device.type == "cpu" else None)  # a GPU picks kernels by batch size
        shapes = []
        for row, name in enumerate(self.names):
            inputs = self._inputs(row, batch.inputs[few], batch.indices[few])
            try:
                output = self._call(row, inputs.clone())
            except RuntimeError as error:
                raise UnshiftError(
                    f"The {name} method fails on a batch of shape {tuple(inputs.shape)} ({first_line(error)})."
                ) from error
            self.tasks.append(_task_of_method(self.methods[row], self.model.task, inputs, output))
            shapes.append(tuple(self._logits(row, self.tasks[row].scores(output).cpu()).shape))
            if len(shapes[row]) != 2 or shapes[row] != shapes[0]:
                wanted = f"the plain model's {shapes[0]}" if row else "one row an image"
                raise UnshiftError(f"The {name} method returns scores of shape {shapes[row]}, not {wanted}.")
        self._reset()
        _check_labels(self.streams, self.model.task, shapes[0][1])
        return shapes[0][1]

    def _open_state(self, settings: dict[str, Any], first_batch: Tensor) -> RunState:
        path = self.execution.resume
        if path is None and self.world == 1:
            return RunState(None, {})
        first, own = self.streams.first, [method.module for method in self.methods if method.own]
        keys = [int(first.key(index)[-15:], 16) for index in range(len(first))]
        sizes = {part_name(part): len(images) for part, images in self.streams.parts.items()}
        settings = settings | {
            "images": [sizes, digest([first_batch, torch.tensor(self.streams.labels[0]), torch.tensor(keys)])],
            "methods": [[name, method.description] for name, method in zip(self.names, self.methods, strict=True)],
            "the methods' weights": [
                model_identity(each) if isinstance(each, Model) else module_identity(each) for each in own
            ],
            "batch size": self.batch_size,
            "the release that wrote it": _STATE_LAYOUT,
        }
        if self.world > 1:
            distributed.require_same("model, images and settings", settings)
            path = path and f"{path}.{self.rank + 1}-of-{self.world}"
        return RunState(path, settings)

    def _parts(self) -> dict[str, Part]:
        parts: dict[str, Part] = dict(self.tally.tensors)
        for row, tent in self.tents.items():
            parts |= {f"weights-{row}": nn.ParameterList(tent.adapted), f"optimizer-{row}": tent.optimizer}
            parts |= {f"{name}-{row}": tensor for name, tensor in vars(tent.watch).items()}
        return parts


def _task_of_method(method: Method, task: Task, inputs: Tensor, output: Any) -> Task:
    """The model's task. But the caller's method may return logits where the model has probabilities, or the reverse."""
    if isinstance(method.module, Model):
        return method.module.task
    if not method.own or isinstance(method.module, BNAdapt | Tent | CorrectedModel):
        return task
    if not isinstance(output, Tensor):
        return probe_task(method.module, inputs, str(task))[0]
    if task == "multiclass" or not ((output >= 0) & (output <= 1)).all():  # the largest score is the same in both
        return Task(task)
    return task if task.activated else probe_task(method.module, inputs, str(task))[0]


def _check_labels(streams: Streams, task: Task, classes: int) -> None:
    if task == "multilabel":
        if streams.labels[0].shape[1:] != (classes,):
            raise UnshiftError(f"The model gives {classes} labels, so each image needs a row of {classes} 0s and 1s.")
    elif streams.multilabel:
        raise UnshiftError('Some images have several labels or none; load the model with task="multilabel".')
    elif (highest := max(labels.max() for labels in streams.labels)) >= classes:
        raise UnshiftError(
            f"The labels go up to {highest}, but the model has {classes} classes; labels must be their indices."
        )


@contextmanager
def _memory_advice(method: str, batch_size: int) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        instead = "" if method == PLAIN else ", or leave the method out with --method (methods=)"
        raise UnshiftError(
            f"The {method} method ran out of memory on batches of {batch_size}; "
            f"give a smaller --batch-size (batch_size= in Python){instead}."
        ) from error
